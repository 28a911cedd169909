"""Sizes in bytes, as people write them."""

import re
from fractions import Fraction
from typing import Union

from dlbench.specs.options import Shape, dimensions

_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_LARGEST = 2**53


def parse_size(text: str) -> int:
    """Parses a size such as 4096, 1.5GiB, 10MB or 4MiB+1. Raises ValueError with the cause."""
    pattern = r"([0-9]{1,18}(?:\.[0-9]{1,9})?) *(?:([kmgt])(i?)(b?)|b)?(?: *([-+]) *([0-9]{1,9}))?"
    match = re.fullmatch(pattern, text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 4096, 1.5GiB, 10MB or 4MiB+1")
    number, prefix, binary, named, sign, offset = match.groups()
    if prefix and not (binary or named):
        unit = number + prefix.upper()
        raise ValueError(f"{text!r} could be {unit}iB or {unit}B; write one of those")
    size = Fraction(number) * (1024 if binary else 1000) ** _POWERS.get(prefix, 0)
    size += int(sign + offset) if sign else 0
    if size.denominator != 1 or not 0 < size <= _LARGEST:
        raise ValueError(f"{text} is not a whole number of bytes from 1 to 8 PiB")
    return int(size)


def size_or_shape(text: str) -> Union[int, Shape]:
    if re.search("[xX×]", text):
        return dimensions("a size, or a shape of up to 8 sizes", *range(2, 9))(text)
    return parse_size(text)


def spell_size(size_bytes: int) -> str:
    """Exactly, so that `parse_size` gives it back."""
    for power, unit in [(4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")]:
        quarters, rest = divmod(4 * size_bytes, 1024**power)
        if quarters >= 4 and not rest:
            return f"{quarters // 4}{('', '.25', '.5', '.75')[quarters % 4]}{unit}"
    return f"{size_bytes}B"
