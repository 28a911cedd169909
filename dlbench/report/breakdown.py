"""The table of a step's kernels."""

import math
from collections.abc import Iterator, Sequence

from dlbench.report import numbers
from dlbench.report.cases import describe_case, listing, printable
from dlbench.report.table import Caution, Column, Line, Section, Table, plain_notes
from dlbench.results.breakdown import Breakdown, Layers, shapes_of
from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.stats.sums import Amount

UNACCOUNTED = "unaccounted"
_TITLES = {
    "gemm": "GEMM",
    "conv": "convolution",
    "batchnorm": "BatchNorm",
    "rnn": "the recurrent layers",
    "activation": "activations",
    "add": "residual sums",
    "bias": "biases",
    "pool": "pooling",
    "loss": "the loss",
    "embedding": "the embedding",
    "sgd": "the optimiser's update",
    "adamw": "the optimiser's update",
    "norm": "normalisation",
}
_NAME_WIDTH = 52


def title_of(kernel: str) -> str:
    return _TITLES.get(kernel, printable(kernel))


def ranked_kernels(steps: Sequence[Breakdown]) -> list[str]:
    """The costliest first."""

    def cost(kernel: str) -> float:
        return sum(step.at_least(kernel).value for step in steps)

    kernels = dict.fromkeys(part.entry.benchmark for step in steps for part in step.parts)
    return sorted(kernels, key=cost, reverse=True)


def _describe_shape(part: Row) -> str:
    given = {key: str(value) for key, value in part.entry.parameters.items()}
    sizes = [given[key] for key in ("shape", "input", "filters") if key in given]
    if "window" in given:
        sizes.append(f"{given['window']}x{given['window']}")
    if (stride := given.get("stride", "1").partition("x")[0]) != "1":
        sizes.append(f"/{stride}")
    sizes += [f"{key} {given[key]}" for key in ("hidden", "features", "tokens") if key in given]
    return " ".join(sizes)


def describe_steps(steps: Sequence[Breakdown]) -> str:
    """Says whose the steps are, since their names do not under --versus."""
    entry = steps[0].step.entry
    whose = f", framework {entry.label}" if entry.name != entry.label else ""
    return describe_case([step.step for step in steps])[0] + printable(whose)


def breakdown_table(steps: Sequence[Breakdown], brief: bool = False) -> Table:
    """A brief table has a line for each kind of kernel, and not for each shape."""
    longest_s = max(step.whole.value for step in steps)
    scale, unit = numbers.unit_for(longest_s / 3)
    places = max(0, 3 - math.floor(math.log10(longest_s / scale)))

    def cell(amount: Amount | None) -> str:
        if amount is None:
            return "failed"
        text = f"{amount.value / scale:z.{places}f}"
        if amount.half_width is None:
            return text
        half = math.ceil(amount.half_width / scale * 10**places) / 10**places
        return f"{text} ±{half:.{places}f}"

    def line(name: str, count: int, kernel: str, layers: Layers = ()) -> Line:
        cells = [cell(s.of(kernel, layers)) if s.parts_of(kernel, layers) else "" for s in steps]
        return Line(printable(name), [str(count), *cells])

    def section(kernel: str) -> Section:
        shapes, lines = shapes_of(steps, kernel), []
        for layers in shapes:
            first = next(part for step in steps for part in step.parts_of(kernel, layers))
            name = f"{layers[0]} {_describe_shape(first)}".strip()
            lines.append(line(name, len(layers), kernel, layers))
        summed = [line("in all", sum(map(len, shapes)), kernel)] if len(shapes) > 1 else []
        return Section(title_of(kernel), [*lines, *summed])

    totals = {
        "all kernels": [step.kernels for step in steps],
        UNACCOUNTED: [step.unaccounted for step in steps],
        # Its interval is in the table of the steps, on the log scale that a time's is on.
        "as measured": [Amount(step.whole.value, []) for step in steps],
    }
    last = [Line(name, ["", *map(cell, amounts)]) for name, amounts in totals.items()]
    columns = [Column("calls"), *(Column(printable(step.name)) for step in steps)]
    sections = [*map(section, ranked_kernels(steps)), Section("the step", last)]
    if brief:
        lines = [Line(kind.title, kind.lines[-1].cells[1:]) for kind in sections[:-1]]
        lines += [Line(total.name, total.cells[1:]) for total in last[1:]]
        columns, sections = columns[1:], [Section("", lines)]
    title = f"{describe_steps(steps)}; {unit} in one step"
    return Table(
        title,
        columns,
        sections,
        plain_notes(_notes(steps)),
        divides_rows=True,
        name_width=_NAME_WIDTH,
    )


def _notes(steps: Sequence[Breakdown]) -> Iterator[str]:
    yield (
        "A line includes its gradients, and is named after the first layer that makes that call"
        + (f", with its shape in {steps[0].name}" if len(steps) > 1 else "")
        + "."
    )
    if steps[0].step.metric == "device":
        yield (
            f"These are device times. {UNACCOUNTED} is the step less its kernels. Waiting for "
            "launches raises it; fusion, and kernels that overlap, lower it."
        )
    else:
        yield (
            f"{UNACCOUNTED} is the step less its kernels. Overhead and colder caches raise it; "
            "fusion, and kernels that overlap, lower it."
        )
    for step in steps:
        if "bias" in ranked_kernels(steps) and not step.parts_of("bias"):
            yield f"{step.name} adds a bias within its layer, so that counts as {UNACCOUNTED}."
        if times_s := sorted(row.timing.time_s.value for row in step.empty_calls if row.timing):
            yield (
                f"Taken off {step.name}'s kernels: an empty call's "
                f"{' or '.join(map(numbers.duration, times_s))}, which a step pays once."
            )
        for row in (row for row in step.empty_calls if not row.timing):
            yield Caution(
                f"{step.name}'s kernels are too long by an empty call. {row.status}: {row.reason}"
            )
        marked = [
            (part.mark or "contended", title_of(part.entry.benchmark))
            for part in step.parts
            if part.mark or (part.contention and part.contention.spoiled)
        ]
        for mark, pairs in grouped(marked, lambda pair: pair[0]).items():
            kernels = listing(list(dict.fromkeys(kernel for _, kernel in pairs)))
            yield Caution(f"{step.name}'s times for {kernels} are {mark}.")
        for part in step.unmeasured:
            yield Caution(
                f"{step.name}'s {part.entry.benchmark} for {part.entry.layers[0]} counts as "
                f"{UNACCOUNTED}. {part.status}: {part.reason}"
            )
