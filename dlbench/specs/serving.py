"""The bounds of `serving --limit`, as in `ttft_p95=2s,tpot_p95=100ms`."""

import re
from typing import NamedTuple, Tuple

SERVER = "server"  # In place of a framework's name, for a contestant that is a URL.
_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_NAME = re.compile(r"(?:(ttft|tpot)_)?p([1-9]\d(?:\.\d)?)")
_TIME = re.compile(r"(\d{0,6}\.?\d{1,9}) *(s|ms|us|µs)")


class Bound(NamedTuple):
    measure: str  # `latency`, `ttft` or `tpot`.
    rank: float  # Of the percentile.
    most_s: float
    text: str  # As it was typed, without spaces.

    @property
    def name(self) -> str:
        return self.text.partition("=")[0]


def parse_bound(text: str) -> Bound:
    """Raises ValueError."""
    name, _, value = (part.strip() for part in text.lower().partition("="))
    named, timed = _NAME.fullmatch(name), _TIME.fullmatch(value)
    if not named:
        raise ValueError(f"{name!r} is no percentile such as p99, ttft_p95 or tpot_p95")
    if not (timed and float(timed.group(1))):
        raise ValueError(f"{name} needs a time with its unit, as in {name}=50ms")
    most_s = float(timed.group(1)) * _UNITS[timed.group(2)]
    text = f"{name}={value.replace(' ', '')}"
    return Bound(named.group(1) or "latency", float(named.group(2)), most_s, text)


def parse_limit(text: str) -> Tuple[Bound, ...]:
    return tuple(parse_bound(part) for part in text.split(",") if part.strip())
