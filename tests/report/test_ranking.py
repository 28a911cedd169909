import pytest
from msgspec.structs import replace

from dlbench.report.ranking import contenders
from dlbench.results.rows import summarise
from tests.recorded import group, measured


def leading(own):
    return [row.entry.label for row in contenders(summarise(own))]


def test_a_row_stays_a_contender_until_the_fastest_clearly_beats_it():
    times = {"slow": [2000, 2100, 2000], "noisy": [800, 1400, 1000], "steady": [1000, 1000, 1010]}
    assert leading(group(*(measured(*own) for own in times.items()))) == ["steady", "noisy"]


@pytest.mark.parametrize(("origins", "names"), [(0, ["b"]), (3, ["b", "c"])])
def test_replicates_that_share_a_process_count_once_between_any_two_rows(origins, names):
    times = {"a": [3000] * 6, "b": [1000] * 6, "c": [1030, 1100, 1200, 1031, 1101, 1201]}
    own = group(*(measured(*item) for item in times.items()))
    assert leading(replace(own, origins=origins)) == names
