"""The short output: one table, the answer in a sentence, and what no reader may miss."""

import gzip
import html
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dlbench.api.results import results_in
from dlbench.report.answers import answers
from dlbench.report.formats import render
from dlbench.report.markdown import escape
from dlbench.report.page.outline import outline
from dlbench.results.collection import read_source
from dlbench.results.rows import summarise
from tests.recorded import HEADER, by, case, group, measured, write
from tests.report import runs
from tests.report.test_module import row as module_row

RECORDED = sorted(Path(__file__).parents[1].glob("released/ffeb3ad/results/*"))
NOISY = (0.8, 1, 1.25)


def rows_of(*groups):
    return [row for own in groups for row in summarise(own)]


def answer(*groups):
    return answers(rows_of(*groups))[0].findings[0].text


def race(size, *rows):
    return replace(group(*(case(row, "gemm", shape=size) for row in rows)), id=str(size))


def three(size, *times_ms):
    return race(
        size, *(by("numpy", time, name) for name, time in zip("abc", times_ms, strict=True))
    )


@pytest.mark.parametrize(
    ("times_ms", "wanted"),
    [
        ((4, 2, 3), "b is the fastest: it takes 0.500× [0."),
        ((2, 4, 3), "a is the fastest: the next, c, takes 1.500× [1."),
        ((4, 2, 2.01), "b and c are the fastest, within 2% of each other: they take 0.50× the"),
    ],
)
def test_one_race(times_ms, wanted):
    assert answer(three(8, *times_ms)).startswith(wanted)


def test_a_leader_must_clearly_beat_every_rival():
    close = group(by("numpy", 2), by("torch", 1), by("mxnet", 1.05, scatter=NOISY))
    assert answer(close).startswith("It is unclear which of torch and mxnet is the fastest")


def test_a_few_cases_are_named_and_many_are_counted():
    few = [three(8, 1, 2, 3), three(9, 2, 1, 3), three(10, 1, 2, 3)]
    assert answer(*few) == (
        "With shape 8 and with shape 10, a is the fastest. With shape 9, b is the fastest."
    )
    assert answer(*few, three(11, 1, 2, 3), three(12, 1, 1, 3), race(13, by("numpy", 1, "a"))) == (
        "Of 5 cases, a is the fastest in 3, b is the fastest in 1 and there is no clear winner in "
        "1. In 1 of 6 cases, there is no rival to compare."
    )


def test_a_row_that_nothing_checked_does_not_beat_a_checked_one():
    unchecked = replace(by("mxnet", 0.1), verified=False, error=None)
    text = answer(group(by("numpy", 2), by("torch", 1), unchecked))
    assert text.startswith("torch is faster than numpy")
    assert text.endswith("Left out as unverified: mxnet.")


def test_a_rival_that_failed_is_named():
    wrong = race(9, by("numpy", 1, "a"), measured("b", (), "wrong-result", "no"))
    text = answer(race(8, by("numpy", 2, "a"), by("numpy", 1, "b")), wrong)
    assert text.endswith("Failed in 1 of 2 cases: b.")


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("form", ["table", "markdown"])
def test_an_unfinished_run_and_an_unverified_row_or_kernel_always_show(form, verbose):
    def text(own):
        own = replace(own, rows=[*own.rows[:-1], replace(own.rows[-1], verified=False)])
        header = replace(HEADER, planned_groups=2)
        return "\n".join(render([(header, rows_of(own))], form, verbose=verbose))

    assert re.search(r"(?m)^[| ]+c\b.* unverified", text(three(8, 1, 2, 3)))
    assert "1 of its 2 groups" in text(three(8, 1, 2, 3))
    assert "mxnet's times for the optimiser's update are unverified" in text(*runs.breakdown())


@pytest.mark.parametrize("label", ["1. a", "- a", "+ a", "> a", "2) a"])
def test_a_label_begins_no_list(label):
    rows = rows_of(group(by("numpy", 1, label)))
    first = next(iter(render([(HEADER, rows)], "markdown")))
    assert first.startswith(f"{label[:-3]}\\{label[-3:]} takes")


def test_a_row_that_became_inexact_is_no_gain_and_fails_the_gate(dlbench):
    write(dlbench.folder / "old.jsonl", [group(module_row("int8", [5, 5.1, 5], 0.01))])
    write(dlbench.folder / "new.jsonl", [group(module_row("int8", [2, 2.1, 2], 0.3))])
    shown = dlbench.run("compare", "old.jsonl", "new.jsonl", "--fail-on-regression=5", status=1)
    assert "Left out: int8 was verified and is too inexact." in shown.stdout
    assert "(was too inexact)" in dlbench.run("compare", "new.jsonl", "old.jsonl").stdout


@given(st.lists(st.tuples(st.floats(0.5, 2), st.floats(1, 1.3)), min_size=3, max_size=5))
def test_no_row_is_named_the_fastest_against_the_tables_verdicts(contestants):
    rows = [
        by("numpy", time, f"r{n}", (1 / spread, 1, spread))
        for n, (time, spread) in enumerate(contestants)
    ]
    verdicts = {row.entry.name: row.verdict for row in summarise(group(*rows))}
    if found := re.match(r"(r\d) is the fastest", answer(group(*rows))):
        wanted = {None, "slower"} if found[1] == "r0" else {"faster"}
        assert (set(verdicts.values()) if found[1] == "r0" else {verdicts[found[1]]}) == wanted


def test_four_frameworks_on_three_shapes_take_at_most_28_lines():
    names = ["numpy", "torch", "tensorflow", "mxnet"]
    groups = [
        race(
            f"{size}x{size}x{size}",
            *(by(name, 1 + n / 20, scatter=NOISY[::step]) for n, name in enumerate(names)),
        )
        for size, step in [(256, 1), (1024, -1), (1760, 1)]
    ]
    assert len(list(render([(HEADER, rows_of(*groups))], "table"))) <= 26  # And two on stderr.


def test_markdown_leads_with_the_answer_and_folds_the_details():
    rows = rows_of(group(by("numpy", 2), by("torch", 1), measured("c", (), "crash", "it died")))
    shown, _, folded = "\n".join(render([(HEADER, rows)], "markdown")).partition("<details>")
    assert shown.startswith("torch is faster than numpy")
    assert ("it died" in shown, "Machine:" in shown, "Machine:" in folded) == (True, False, True)
    assert folded.endswith("\n\n</details>")


@pytest.mark.contention
@pytest.mark.parametrize("packed", RECORDED, ids=lambda path: path.name.partition(".")[0])
def test_every_kind_has_one_answer_everywhere_and_hides_no_mark(tmp_path, packed):
    (path := tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    source = read_source(path, pytest.fail)
    lines, verbose, markdown = (
        list(render([(source.header, source.rows)], form, verbose=is_verbose))
        for form, is_verbose in [("table", False), ("table", True), ("markdown", False)]
    )
    short = " ".join(" ".join(lines).split())
    texts = [findings[0].text for _, findings in outline([source]).answers]
    assert len(texts) == len({row.entry.benchmark for row in source.rows if not row.entry.layers})
    for text in texts:
        assert text in short
        assert text in " ".join(" ".join(verbose).split())
        assert escape(text) in "\n".join(markdown) or source.rows[0].gate is not None
    for row in (row for row in source.rows if not row.entry.layers):
        assert row.mark in short
        assert row.status == "ok" or row.status in short
        assert not row.contention or "contended" in short
    assert len(lines) < len(verbose)
    assert all(len(line) <= 80 for line in lines if not line.startswith("    dlbench "))


def test_a_notebook_leads_with_the_answer(dlbench):
    groups = runs.gemm([64], labels=["<a>", "b"])
    shown = results_in(write(dlbench.folder / "r.jsonl", groups), "table", False)._repr_html_()
    assert shown.startswith(f"<p><b>{html.escape(answer(*groups))}</b></p>")
    assert "Markup(" not in shown


def test_progress_names_a_case_by_what_varies_and_details_can_be_had(dlbench):
    words = ["--framework=numpy", "--shape=8x8x8,9x9x9", "--budget=0.01", "--replicates=1"]
    result = dlbench.run("micro", "gemm", *words)
    assert re.search(r"left: gemm shape=8x8x8(, and 1 more)?\n", result.stderr)
    command = result.stderr.splitlines()[-1].partition("for details: dlbench ")[2].split()
    assert "Machine:" not in result.stdout
    assert "Machine:" in dlbench.run(*command).stdout
    suite = 'defaults = { verbose = true }\nbenchmark = [{ micro = "gemm" }]'
    (dlbench.folder / "own.toml").write_text(suite)
    assert "Machine:" in dlbench.run("run", "own.toml", *words).stdout
