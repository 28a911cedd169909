import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from dlbench.report import numbers
from dlbench.report.formats import render
from dlbench.results.rows import summarise
from dlbench.stats.intervals import Estimate
from tests.recorded import HEADER, group, measured


def lines(form, *rows, colour=False, verbose=True):
    return list(render([(HEADER, summarise(group(*rows)))], form, colour, verbose))


def test_the_table():
    rows = [
        measured("a", [1_000_000, 1_010_000, 990_000]),
        measured("b", [2_000_000, 2_030_000, 1_990_000]),
        measured("c", status="timeout", reason="too slow"),
    ]
    assert lines("table", *rows)[:6] == [
        "gemm: shape 100x100x100",
        "",
        "            time     ±  GFLOP/s   first  ratio [95%]        verdict",
        "  a (1)  1.00 ms  2.5%     2.00  5.0 ms                     baseline",
        "  b (1)  2.01 ms  2.6%    0.997  5.0 ms  2.01 [1.99, 2.03]  slower",
        "  c      timeout: too slow",
    ]
    assert "\x1b[31mslower" in "".join(lines("table", *rows, colour=True))


@given(
    st.text(min_size=1, max_size=200),
    st.text(),
    st.lists(st.integers(1, 10**12), min_size=2, max_size=2),
)
def test_any_table_is_plain_and_fits_80_columns(label, reason, times):
    rows = [measured("a", [1000, 1001]), measured(label, times), measured("c", (), "crash", reason)]
    both = [*lines("table", *rows), *lines("table", *rows, verbose=False)]
    assert all(len(line) <= 80 and line.isprintable() for line in both)


@pytest.mark.parametrize("label", ["=1+1", "+x", "-x", "@x", " =x"])
def test_a_label_is_no_formula_in_csv(label):
    [row] = csv.DictReader(lines("csv", measured(label, [1, 2])))
    assert (row["label"], row["ratio"], row["verified"]) == ("'" + label, "", "true")


def test_a_label_is_no_markup_in_markdown():
    line = lines("markdown", measured("<b>|*x*[a](b)@c", [1, 2]))[6]
    assert line.startswith(r"| &lt;b>\|\*x\*[a\](b)`@c` (1) | ")
    line = lines("markdown", measured("torch@2.1. R&D &lt;", [1, 2]))[6]
    assert line.startswith("| `torch@2.1`. R&D &amp;lt; (1) | ")


def test_csv_has_no_control_character():
    [row] = csv.DictReader(lines("csv", measured("a", (), "crash", "\x1b[31m红\x9b")))
    assert row["reason"] == r"\x1b[31m红\x9b"


def test_wide_characters_keep_the_columns_and_the_width():
    rows = [measured("a", [1000, 1001]), measured("训练", [1000, 1001])]
    table = lines("table", *rows, measured("c", (), "crash", "错误 " * 40))
    assert len({cell_len(line.partition(" µs")[0]) for line in table[3:5]}) == 1
    assert max(map(cell_len, table)) <= 80


def test_the_footer_counts_failures():
    rows = [measured("a", [1, 2]), *(measured(name, (), "wrong-result", "no") for name in "bc")]
    notes = " ".join(lines("table", *rows))
    assert "2 of 3 rows failed: 2 wrong-result." in notes
    assert "All timed" not in notes


def test_a_wide_interval_is_a_factor():
    assert numbers.uncertainty(Estimate(86, 86 / 24, 86 * 24)) == "×/÷24"
    assert numbers.uncertainty(Estimate(86, 86 / 245, 86 * 245)) == "?"
    assert numbers.ratio_with_interval(Estimate(1.4, 1e-5, 2e5)) == "1.4"
    assert numbers.uncertainty(Estimate(1, 1 / 1.61, 1.61)) == "×/÷1.7"
    assert numbers.uncertainty(Estimate(1, 1 / 1.1, 1.1)) == "9.5%"


@given(st.floats(1e-6, 0.1), st.floats(1.001, 3), st.sampled_from([1, -1]))
def test_an_interval_that_leaves_out_1_is_printed_so(gap, factor, side):
    low, value, high = sorted(((1 + gap) * factor**step) ** side for step in range(3))
    text = numbers.ratio_with_interval(Estimate(value, low, high))
    low, high = map(float, text[text.index("[") + 1 : -1].split(","))
    assert not low <= 1 <= high


def test_no_part_of_a_call_is_longer_than_the_call():
    phases_ns = {"serialise": [500], "transfer": [1500]}
    [row] = summarise(group(measured("a", [1000, 1000], phases_ns=phases_ns)))
    assert row.timing.phases_s == pytest.approx({"serialise": 2.5e-7, "transfer": 7.5e-7})


@pytest.mark.parametrize(
    ("time_s", "digits", "text"),
    [(0.0009996, 3, "1.00 ms"), (0.01234, 2, "12 ms"), (1234.5, 3, "1234 s"), (3e-8, 2, "30 ns")],
)
def test_durations(time_s, digits, text):
    assert numbers.duration(time_s, digits) == text


def test_a_wide_interval_does_not_start_at_zero():
    assert numbers.ratio_with_interval(Estimate(16, 0.43, 633.2)) == "16 [0.4, 634]"
    assert numbers.ratio_with_interval(Estimate(0.5, 0.0062, 40)) == "0.50 [0.006, 40.00]"


@given(st.floats(1e-3, 1e3), st.floats(1.00001, 99))
def test_a_printed_interval_contains_the_real_one(value, factor):
    text = numbers.ratio_with_interval(Estimate(value, value / factor, value * factor))
    low, high = map(float, text[text.index("[") + 1 : -1].split(","))
    assert 0 < low <= value / factor * (1 + 1e-12)
    assert high >= value * factor * (1 - 1e-12)
