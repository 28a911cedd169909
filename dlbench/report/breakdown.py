"""The table of a step's kernels."""

import math
from collections.abc import Callable, Sequence

from dlbench.report import numbers
from dlbench.report.layout import Line, Section, Table, describe_case, printable
from dlbench.results.breakdown import Breakdown, Place, place_of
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
}
_NAME_WIDTH = 52


def title_of(kernel: str) -> str:
    return _TITLES.get(kernel, printable(kernel))


def ranked_kernels(steps: Sequence[Breakdown]) -> list[str]:
    """The costliest first."""

    def cost(kernel: str) -> float:
        return sum(amount.value for step in steps if (amount := step.of(kernel)))

    kernels = dict.fromkeys(part.entry.benchmark for step in steps for part in step.parts)
    return sorted(kernels, key=cost, reverse=True)


def describe_shape(part: Row) -> str:
    """Briefly. Where layouts differ, `part` gives the order of the sizes."""
    given = {key: str(value) for key, value in part.entry.parameters.items()}
    sizes = [given[key] for key in ("shape", "input", "filters") if key in given]
    if "window" in given:
        sizes.append(f"{given['window']}x{given['window']}")
    if (stride := given.get("stride", "1").partition("x")[0]) != "1":
        sizes.append(f"/{stride}")
    sizes += [f"{key} {given[key]}" for key in ("hidden", "features", "tokens") if key in given]
    return printable(" ".join(sizes))


def breakdown_table(steps: Sequence[Breakdown]) -> Table:
    longest_s = max(step.whole.value for step in steps)
    scale, unit = numbers.unit_for(longest_s / 3)
    places = max(0, 3 - math.floor(math.log10(longest_s / scale)))

    def cell(amount: Amount | None) -> str:
        if amount is None:
            return "failed"
        if not any(amount.replicates):  # This step makes no such call.
            return ""
        text = f"{amount.value / scale:z.{places}f}"
        if amount.half_width is None:
            return text
        half = math.ceil(amount.half_width / scale * 10**places) / 10**places
        return f"{text} ±{half:.{places}f}"

    def line(name: str, count: int, amount: Callable[[Breakdown], Amount | None]) -> Line:
        return Line(name, [str(count or ""), *(cell(amount(step)) for step in steps)], "ok", "")

    shapes: dict[Place, Row] = {}
    for step in steps:
        shapes = {**{place_of(part): part for part in step.parts}, **shapes}

    def section(kernel: str) -> Section:
        own = [part for place, part in shapes.items() if place[0] == kernel]
        lines = [
            line(
                f"{part.entry.layers[0]} {describe_shape(part)}".strip(),
                len(part.entry.layers),
                lambda step, part=part: step.of(*place_of(part)),  # type: ignore[misc]
            )
            for part in own
        ]
        count = sum(len(part.entry.layers) for part in own)
        summed = [line("in all", count, lambda step: step.of(kernel))] * (len(own) > 1)
        return Section(title_of(kernel), [*lines, *summed])

    totals = [
        line("all kernels", 0, lambda step: step.kernels),
        line(UNACCOUNTED, 0, lambda step: step.unaccounted),
        line("as measured", 0, lambda step: step.whole),
    ]
    return Table(
        f"{describe_case([step.step for step in steps])[0]}; {unit} in one step",
        ["calls", *(printable(step.name) for step in steps)],
        [*map(section, ranked_kernels(steps)), Section("the step", totals)],
        [printable(note) for note in _notes(steps)],
        name_width=_NAME_WIDTH,
    )


def _notes(steps: Sequence[Breakdown]) -> list[str]:
    notes = [
        "A line is named after the first layer that makes that call, with its gradients if any.",
        f"{UNACCOUNTED} is the step less its kernels. Overhead and colder caches raise it; fusion, "
        "and kernels that overlap, lower it.",
    ]
    notes += [
        f"{step.name} enters its graph once a step, so the {numbers.duration(step.entry_s)} that "
        "an empty call takes is left out of each kernel."
        for step in steps
        if step.entry_s
    ]
    notes += [
        f"{step.name}'s {part.entry.benchmark} for {part.entry.layers[0]} counts as {UNACCOUNTED}. "
        f"{part.status}: {part.reason}"
        for step in steps
        for part in step.unmeasured
    ]
    return notes
