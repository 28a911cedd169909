"""What goes on the page, and in what order."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dlbench.report.answers import answer
from dlbench.report.breakdown import breakdown_table, describe_steps
from dlbench.report.cases import describe_case
from dlbench.report.charts import runs
from dlbench.report.charts.chart import Chart
from dlbench.report.charts.samples import samples
from dlbench.report.charts.times import times_and_ratios
from dlbench.report.comparison import comparison_table
from dlbench.report.explanation import Finding, explain
from dlbench.report.gate import headline, named_rows
from dlbench.report.kinds.kind import ChartTopic
from dlbench.report.kinds.model_charts import step_kernels
from dlbench.report.kinds.registry import REPORTS, report_of
from dlbench.report.page import findings, grids
from dlbench.report.page.command import command_lines
from dlbench.report.page.grids import Grid
from dlbench.report.page.overview import OverviewLine, overview
from dlbench.report.ranking import rival_sets
from dlbench.results.breakdown import Breakdown, breakdowns
from dlbench.results.collection import RunPair, StoredRun, latest_rows, noisiest_of, run_pairs
from dlbench.results.gate import judge_run
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.intervals import MARGIN

MOST_CHARTS = 12  # For one topic.
_MOST_LINES = 60  # Of the overview.
_MOST_LEADING = 2  # Of a benchmark's findings, at the top of the page.


@dataclass(frozen=True)
class Topic:
    title: str
    guide: str  # How to read it.
    charts: list[Chart] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)
    undrawn: int = 0


@dataclass(frozen=True)
class Provenance:
    name: str
    facts: dict[str, str]
    command: list[str]  # Its lines.


@dataclass(frozen=True)
class PageOutline:
    title: str
    findings: list[tuple[str, list[Finding]]]  # Under their headings.
    cautions: list[str]
    headlines: list[str]  # Of gates, and of the last run against the one before it.
    answers: list[tuple[str, list[Finding]]]  # Under their benchmarks' names.
    overview: list[OverviewLine]
    unlisted: int  # Lines that it leaves out.
    topics: list[Topic]
    runs: list[Provenance]


@dataclass(frozen=True)
class _Machine:
    suffix: str  # Of its titles; empty where there is only one machine.
    sources: list[StoredRun]
    rows: list[Row]

    @property
    def timed(self) -> list[Row]:
        return [row for row in self.rows if row.timing]

    @functools.cached_property
    def explained(self) -> list[list[Breakdown]]:
        """Lists the explained steps, without those that a later run measured again."""
        latest = set(map(id, self.rows))
        found = [steps for source in self.sources for steps in breakdowns(source.rows)]
        return [steps for steps in found if id(steps[0].step) in latest]


def outline(sources: Sequence[StoredRun]) -> PageOutline:
    by_machine = grouped(sources, lambda source: source.machine)
    machines = [
        _Machine((f"; on {name}" if len(by_machine) > 1 else ""), members, latest_rows(members))
        for name, members in by_machine.items()
    ]
    compared = run_pairs(sources)
    found = [("Between runs", [Finding(t) for item in compared for t in findings.compare(item)])]
    found += [item for machine in machines for item in _findings(machine)]
    rows = [row for machine in machines for row in machine.rows]
    names = list(dict.fromkeys(row.entry.benchmark for row in rows))
    lines = [line for machine in machines for line in overview(machine.rows, machine.suffix)]
    return PageOutline(
        ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else ""),
        [(heading, charts) for heading, charts in found if charts],
        [*findings.unfinished(sources), *findings.cautions(rows)],
        [*_gates(sources), *findings.latest_change(compared)],
        [item for machine in machines for item in _answers(machine)],
        lines[:_MOST_LINES],
        len(lines[_MOST_LINES:]),
        [topic for topic in _topics(machines, compared) if topic.charts or topic.grids],
        list(map(_provenance, sources)),
    )


def _gates(sources: Sequence[StoredRun]) -> Iterator[str]:
    for source in sources:
        if gate := judge_run(source.rows):
            whose = f"{source.name}: " if sources[1:] else ""
            yield " ".join([whose + headline(gate), *(f"{text}." for text in named_rows(gate))])


def _answers(machine: _Machine) -> Iterator[tuple[str, list[Finding]]]:
    explained = grouped(machine.explained, lambda steps: steps[0].step.entry.benchmark)
    for name, rows in grouped(machine.rows, lambda row: row.entry.benchmark).items():
        yield name + machine.suffix, answer(rows, explained.get(name, [])).findings[:_MOST_LEADING]


def _findings(machine: _Machine) -> Iterator[tuple[str, list[Finding]]]:
    """An explained step's sentences take the place of its verdicts."""
    explained = {id(step.step) for steps in machine.explained for step in steps}
    rivals = rival_sets(machine.rows)
    # A step that was not taken apart has only its verdict.
    rows = [row for rival in rivals if not explained >= set(map(id, rival)) for row in rival]
    for members in grouped(rows, lambda row: row.entry.benchmark).values():
        yield (
            describe_case(members)[0] + machine.suffix,
            list(map(Finding, findings.findings(members))),
        )
    for steps in machine.explained:
        yield describe_steps(steps) + machine.suffix, explain(steps)


def _topics(machines: list[_Machine], compared: list[RunPair]) -> list[Topic]:
    def topic(
        title: str,
        guide: str,
        charts: Callable[[_Machine], Iterable[Chart]] = lambda machine: (),
        tables: Callable[[_Machine], Iterable[Grid]] = lambda machine: (),
    ) -> Topic:
        drawn, undrawn, listed = [], 0, []
        for machine in machines:
            remaining, where = iter(charts(machine)), machine.suffix
            first = itertools.islice(remaining, max(1, MOST_CHARTS // len(machines)))
            drawn += [
                replace(
                    chart,
                    title=chart.title + where,
                    caption=_caption(chart, guide, machine.sources),
                )
                for chart in first
            ]
            undrawn += sum(1 for _ in remaining)
            listed += [replace(grid, title=grid.title + where) for grid in tables(machine)]
        return Topic(title, guide, drawn, listed, undrawn)

    of_kinds = {topic.title: topic for report in REPORTS.values() for topic in report.topics}
    return [
        _between_runs(compared),
        topic("Over all problems", "", tables=lambda machine: grids.problem_scores(machine.rows)),
        topic(
            "History",
            "Each run's own time and interval. The machine's drift from run to run is in these "
            "lines; the ratios between runs allow for it.",
            lambda machine: runs.histories(machine.sources),
        ),
        topic(
            "Time and ratio",
            "Lines are 95% intervals. A ratio's can be the narrower, since its two sides met the "
            "same machine. One that crosses 1× shows no winner.",
            lambda machine: times_and_ratios(machine.timed, lambda row: report_of(row).timed),
        ),
        topic(
            "Where a step's time goes",
            "Each kernel was timed at the model's own shape, interleaved with the step. What they "
            "leave unaccounted is overhead or, below zero, a gain from fusion.",
            lambda machine: map(step_kernels, machine.explained),
            lambda machine: [
                grids.from_table(breakdown_table(steps), "kernel", "first layer")
                for steps in machine.explained
            ],
        ),
        *(
            topic(kind.title, kind.guide, functools.partial(_charts, kind))
            for kind in of_kinds.values()
        ),
        topic(
            "Samples over time",
            "Every sample of the noisiest groups. A rise that all rows share is the machine's, "
            "and cancels in their ratios.",
            lambda machine: [
                samples(group)
                for _, group in noisiest_of([n for s in machine.sources for n in s.noisiest])
            ],
        ),
        topic("Failures", "", tables=lambda machine: grids.failures(machine.sources)),
        topic(
            "All results",
            "A heading sorts the table. The box above it filters by any column but the baseline, "
            "and each box below a heading by that column.",
            tables=lambda machine: grids.results(machine.sources),
        ),
    ]


def _caption(chart: Chart, guide: str, sources: Sequence[StoredRun]) -> str:
    """What a chart must say for itself once it is saved."""
    drawn = [series for panel in chart.panels for series in panel.series]
    timed = [row for source in sources for row in source.timed]
    titled = [row for row in timed if chart.title.partition(": ")[0] == row.entry.benchmark]
    ran = {(r.entry.framework, r.runtime.version): None for r in titled or timed if r.runtime}
    named = [
        version for version in ran if version[0] in {series.framework for series in drawn}
    ] or ran
    has_lines = any(value.low for series in drawn for _, value in series.points)
    lines = "A line through a mark is its 95% interval." if has_lines and "95%" not in guide else ""
    machines = "; ".join(dict.fromkeys(source.machine for source in sources))
    versions = ", ".join(map(" ".join, named))
    return " ".join(filter(None, [guide, lines, f"Measured by dlbench on {machines}; {versions}."]))


def _charts(topic: ChartTopic, machine: _Machine) -> Iterable[Chart]:
    return topic.charts(
        [r for r in machine.rows if r.status == "ok" and topic in report_of(r).topics]
    )


def _between_runs(compared: list[RunPair]) -> Topic:
    charts = [chart for run_pair in compared for chart in runs.against(run_pair)]
    tables = []
    for run_pair in compared:
        table = comparison_table(run_pair.comparison, [], MARGIN, run_pair.title)
        tables.append(grids.from_table(table, "case", "framework"))
    guide = (
        "These runs were not interleaved, so their ratios have wider intervals. The other "
        "charts show each case as it was last measured on each machine."
    )
    sources = [source for run_pair in compared for source in (run_pair.old, run_pair.new)]
    charts = [
        replace(chart, caption=_caption(chart, guide.partition(" The other")[0], sources))
        for chart in charts
    ]
    return Topic("Between runs", guide, charts[:MOST_CHARTS], tables, len(charts[MOST_CHARTS:]))


def _provenance(source: StoredRun) -> Provenance:
    header, machine = source.header, source.header.machine
    facts = {
        "started": header.started,
        "machine": source.machine,
        "processors": f"{machine.processors} ({machine.architecture})",
        "CPU quota": machine.cpu_quota and f"{machine.cpu_quota:g}",
        "governor": machine.governor,
        "load at the start": f"{machine.load_average:.2f}",
        "system": machine.system,
        "dlbench": f"{header.dlbench}, on Python {machine.python}",
        "seed": str(header.seed),
    }
    return Provenance(source.name, {k: v for k, v in facts.items() if v}, command_lines(header))
