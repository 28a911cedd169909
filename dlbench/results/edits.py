"""Which of the user's files changed between two runs."""

from collections.abc import Iterable

from dlbench.results.records import Entry

Entries = Iterable[tuple[str, Entry]]  # Each with its kind of workload.


def _digests(entries: Entries) -> dict[tuple[str, str], set[str]]:
    """Collects digests by benchmark and column. Files in two folders can give one several."""
    found: dict[tuple[str, str], set[str]] = {}
    for kind, entry in entries:
        spec = entry.parameters.get("spec") if kind == "model" else None
        column, digest = ("spec", spec) if spec else ("source_digest", entry.source_digest)
        if digest:
            found.setdefault((entry.benchmark, column), set()).add(str(digest))
    return found


def describe_edits(old: Entries, new: Entries) -> list[str]:
    before, after = _digests(old), _digests(new)
    return [
        f"the file of {name} was edited: its {column} was {min(gone)}, and is {min(come)}"
        for (name, column), digests in before.items()
        if (gone := digests - after.get((name, column), digests))
        and (come := after[name, column] - digests)
    ]
