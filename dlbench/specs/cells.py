"""Values as a spreadsheet writes them. A parser raises ValueError with the cause."""

import re

_TRUE = ("true", "yes", "y", "t", "1", "1.0", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "n", "f", "0", "0.0", "falsch", "faux", "falso")


def flag(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in _TRUE


def plain_number(text: str) -> str:
    """A whole number without its formatting. Any other text comes back as it is."""
    text = text.replace("−", "-")
    exponent = re.fullmatch(r"([1-9])(?:[.,]([0-9]*))?[eE]\+?([0-9]{1,2})", text)
    if exponent:
        digits, length = exponent.group(1) + (exponent.group(2) or ""), int(exponent.group(3)) + 1
        if len(digits) < length:
            raise ValueError(f"{text!r} may have been rounded; write all of its digits")
        return text if digits[length:].strip("0") else digits[:length]
    decimal = re.fullmatch(r"([-+]?[0-9]+)[.,]0+", text)
    grouped = re.fullmatch(
        r"([1-9][0-9]{0,2}([,.'\s])[0-9]{3}(?:\2[0-9]{3})*)(?!\2)(?:[.,]0+)?", text
    )
    if decimal and grouped:
        small, large = decimal.group(1), re.sub("[^0-9]", "", text)
        raise ValueError(f"{text!r} could be {small} or {large}; write it without a separator")
    if grouped:
        return re.sub("[^0-9]", "", grouped.group(1))
    return decimal.group(1) if decimal else text
