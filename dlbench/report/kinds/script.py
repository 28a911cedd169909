"""What the check of a user's own code proves, and a hint where its time is suspect."""

from collections.abc import Iterator

from dlbench.report.kinds.kind import KindReport
from dlbench.report.table import Caution
from dlbench.results.rows import Row

_SUSPECT_SPEED_UP = 5000  # Cold caches alone make a tiny first call some hundred times slower.


def spent_input_hints(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        timing = row.timing
        if (
            timing
            and not row.verified
            and timing.first_call_s > _SUSPECT_SPEED_UP * timing.time_s.value
        ):
            yield Caution(
                f"{row.entry.name} is thousands of times faster than its first call. If that call "
                "used up its input or cached its result, give each call new arguments with setup."
            )


def _caveats(rows: list[Row]) -> Iterator[str]:
    # A row without a digest is from a release whose tables did not say this.
    if any(row.timing and row.verified and row.entry.source_digest for row in rows):
        yield (
            "The first call, and one after the timing, were compared with expected(); the timed "
            "calls were not. A cached result passes unless setup() draws new values, and a call "
            "that sorts or uses up its input needs setup() to be timed rightly."
        )
    yield from spent_input_hints(rows)


REPORT = KindReport(caveats=_caveats)
