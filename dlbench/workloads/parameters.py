"""The names that `--param` may have. Each becomes a column of the rows."""

import re

# These tell rows apart, or hold their answer. Any other column gives way to a parameter.
_TAKEN = re.compile(
    r"benchmark|case|label|framework|group|baseline|seed|device|threads|dtype|execution"
    r"|vendor_kernels|status|reason|verified|error|verdict|ratio(_low|_high)?|time(_low|_high)?_s"
)


def require_free(name: str, *others: str) -> None:
    """Raises ValueError if a column that rows need, or one of `others`, has that name."""
    if _TAKEN.fullmatch(name) or name in others:
        raise ValueError(f"{name} is taken; choose another name")
