"""The summary of a sweep over sizes."""

from dlbench.report import numbers
from dlbench.results.rows import Row
from dlbench.specs.sizes import spell_size
from dlbench.stats.link import fit_link, leaders, reigns


def sweeps_dtype(rows: list[Row]) -> bool:
    """An odd size is uint8 whatever was asked for, and still belongs to the sweep of sizes."""
    return len({row.entry.parameters.get("dtype") for row in rows} - {"uint8"}) > 1


def summarise_transfers(rows: list[Row]) -> list[str]:
    sweeps: dict[tuple[str, ...], list[Row]] = {}
    swept = sweeps_dtype([row for row in rows if row.work.payload_bytes])
    for row in rows:
        if row.timing and "transport" in row.entry.parameters and row.work.payload_bytes:
            facts = [
                f"{key.replace('_', ' ')} {value}"
                for key, value in row.entry.parameters.items()
                if key not in ("size", "transport") and (key != "dtype" or swept)
            ]
            sweeps.setdefault((row.entry.label, *facts), []).append(row)
    notes = []
    for sweep, own in sweeps.items():
        telling = ", ".join(fact for fact in sweep if any(fact not in other for other in sweeps))
        where = f" ({telling})" if telling else ""
        own.sort(key=lambda row: row.work.payload_bytes or 0)
        notes += [f"Fitted{where}: {fit}" for fit in _fits(own)]
        notes += [f"Fastest over gRPC{where}: {text}." for text in _fastest(own)]
    return notes


def _transport(row: Row) -> str:
    return str(row.entry.parameters.get("transport"))


def _fits(rows: list[Row]) -> list[str]:
    fits = []
    for name in dict.fromkeys(map(_transport, rows)):
        own = [(row.work, row.timing) for row in rows if _transport(row) == name and row.timing]
        link = fit_link(
            [work.moved_bytes or 0 for work, _ in own], [timing.time_s.value for _, timing in own]
        )
        parts = [
            link.latency_s and f"a latency of {numbers.duration(link.latency_s)}",
            link.bytes_per_s and f"{numbers.significant(link.bytes_per_s / 1e9, 3)} GB/s",
        ]
        if any(parts):
            fits.append(f"{name} has {' and '.join(str(part) for part in parts if part)}.")
    return fits


def _fastest(rows: list[Row]) -> list[str]:
    """Only rows that were interleaved are compared."""
    groups: dict[tuple[int, str], dict[str, list[float]]] = {}
    for row in rows:
        if row.timing and _transport(row) != "tcp":
            key = (row.work.payload_bytes or 0, row.group)
            groups.setdefault(key, {})[_transport(row)] = row.timing.medians_s
    if len(groups) < 2 or all(len(medians) < 2 for medians in groups.values()):
        return []
    sizes = [spell_size(size) for size, _ in groups]
    runs = reigns([leaders(medians) for medians in groups.values()])
    phrases = [f"{' or '.join(names)} from {sizes[start]}" for names, start in runs]
    return [", then ".join(phrases) + (f" to {sizes[-1]}" if len(runs) == 1 else "")]
