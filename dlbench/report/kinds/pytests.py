"""Tests that were written for pytest-benchmark."""

from collections.abc import Iterator

from dlbench.report.cases import phrase_of, printable
from dlbench.report.kinds.kind import KindReport
from dlbench.report.table import Caution
from dlbench.results.rows import Row


def _phrase(facts: dict[str, str]) -> str:
    others = {name: value for name, value in facts.items() if name != "test"}
    return ", ".join(filter(None, [printable(facts.get("test", "")), phrase_of(others)]))


def _caveats(rows: list[Row]) -> Iterator[str]:
    if any(row.timing and not row.verified for row in rows):
        yield Caution("A test is verified by an assert that follows its benchmark call.")


REPORT = KindReport(
    phrase=_phrase, checked="Each test passed its own asserts after the timing.", caveats=_caveats
)
