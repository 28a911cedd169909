"""Reads `--param` as Python literals for a file's variables, and `--max-error`."""

import ast
import re

from dlbench.specs.options import Value, positive
from dlbench.system.redaction import redact_parameter, splits_a_password
from dlbench.workloads.parameters import require_free

Parameter = tuple[str, list[Value]]


def _value(text: str) -> Value:
    """A number as itself, and any other Python literal as its text. A bare word is a string."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if not re.fullmatch(r"[\w.-]+", text):
            raise ValueError(f"{text!r} is neither a word nor a literal such as (64,)") from None
        value = text
    return value if type(value) in (int, float) and abs(value) < 2**53 else repr(value)


def parameter(text: str, *taken: str) -> Parameter:
    name, _, rest = (part.strip() for part in text.partition("="))
    if not (name.isidentifier() and rest.strip(", ") and text.isprintable()):
        raise ValueError(f"{redact_parameter(text)!r} is not of the form NAME=VALUE,VALUE")
    if splits_a_password(rest):
        raise ValueError(f"{name} has a comma in a URL's password; write it as %2C")
    require_free(name, *taken)
    items, depth = [""], 0
    for char in rest:
        depth += (char in "([{") - (char in ")]}")
        if char == "," and not depth:
            items.append("")
        else:
            items[-1] += char
    return name, [_value(item.strip()) for item in items if item.strip()]


def error_share(text: str) -> float:
    return positive(1e6)(text[:-1]) / 100 if text.endswith("%") else positive(1e6)(text)
