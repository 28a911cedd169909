"""Rows for the services that track times from commit to commit. Both take nanoseconds."""

import hashlib
import json
from collections.abc import Callable, Sequence

from dlbench.report.cases import printable
from dlbench.results.rows import Row
from dlbench.stats.intervals import Estimate

_LONGEST_NAME_BYTES = 1024  # Bencher's limit.

Tracked = dict[str, tuple[Row, Estimate]]


def _name(row: Row) -> str:
    """Names a row's series without its commit, so that the series lasts."""
    name = printable(f"{row.entry.case} [{row.entry.label}]")
    if len(encoded := name.encode()) <= _LONGEST_NAME_BYTES:
        return name
    start = encoded[: _LONGEST_NAME_BYTES - 13].decode(errors="ignore")
    return f"{start} {hashlib.sha256(encoded).hexdigest()[:12]}"


def _nanoseconds(time_s: float) -> float:
    return float(f"{time_s * 1e9:.6g}")


def _bencher(tracked: Tracked) -> object:
    """Version 0 of its format, which has an interval."""

    def latency(time_s: Estimate) -> dict[str, float]:
        parts = {"value": time_s.value, "lower_value": time_s.low, "upper_value": time_s.high}
        return {name: _nanoseconds(part) for name, part in parts.items() if part is not None}

    return {name: {"latency": latency(time_s)} for name, (_, time_s) in tracked.items()}


def _github_action(tracked: Tracked) -> object:
    """Writes the rows for github-action-benchmark's tool `customSmallerIsBetter`."""
    entries = []
    for name, (row, time_s) in tracked.items():
        entry = {"name": name, "unit": "ns", "value": _nanoseconds(time_s.value)}
        if time_s.high is not None:
            entry["range"] = f"± {_nanoseconds(time_s.high - time_s.value):.0f}"
        version = [f"{row.entry.framework} {row.runtime.version}"] if row.runtime else []
        facts = [*version, f"{row.metric} time", "verified" if row.verified else "unverified"]
        entries.append({**entry, "extra": ", ".join(facts)})
    return entries


EXPORTS: dict[str, Callable[[Tracked], object]] = {
    "bencher": _bencher,
    "github-action-benchmark": _github_action,
}


def export(rows: Sequence[Row], form: str, warn: Callable[[str], None]) -> list[str]:
    """Writes the rows for a tracking service. Of two with one name, the later counts."""
    whole = [row for row in rows if not row.entry.layers]
    sound = [row for row in whole if not (row.contention and row.contention.spoiled)]
    tracked = {_name(row): (row, row.timing.metric_s) for row in sound if row.timing}
    if lacking := len(whole) - sum(bool(row.timing) for row in sound):
        warn(
            f"{lacking:,} of {len(whole):,} rows are left out: they have no time, or were contended"
        )
    if unverified := sum(not row.verified for row, _ in tracked.values()):
        warn(f"{unverified:,} of the {len(tracked):,} times are unverified")
    return json.dumps(EXPORTS[form](tracked), indent=2).splitlines()
