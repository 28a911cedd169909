"""What a breakdown shows, in plain sentences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from dlbench.report import numbers
from dlbench.report.breakdown import ranked_kernels, title_of
from dlbench.report.layout import printable
from dlbench.report.numbers import share_with_interval
from dlbench.report.reproducing import micro_commands
from dlbench.results.breakdown import Breakdown, place_of
from dlbench.stats.sums import Amount

_MOST_NAMED = 3  # Kernels, and shapes of each.
_LEAST_SHARE = 0.1  # Of a step or a gap, for a kernel to be named.
_LEAST_OFFSET = 0.05  # Of a step, for a difference to be named that is no part of a gap.
_LEAST_NAMED = 0.01  # Of a step, however small the gap.
_MOST_SHARE = 1.25
_MOST_SUM = 1.15
_MOST_OF = 0.75
_COUNTS = ("this shape", "these two shapes", "these three shapes")

Measure = Callable[[str, str | None], Amount | None]


@dataclass(frozen=True)
class Finding:
    text: str
    commands: list[str] = field(default_factory=list)


def explain(steps: Sequence[Breakdown]) -> list[Finding]:
    """Each gap to the baseline or, where there is none to explain, each step."""
    by_name = {step.name: step for step in steps}
    findings = [
        finding
        for step in steps
        if step.step.ratio and step.step.baseline in by_name
        for finding in _gap(step, by_name[step.step.baseline])
    ]
    findings = findings or [finding for step in steps for finding in _alone(step)]
    findings += _overcounts(steps)
    return [Finding(printable(finding.text), finding.commands) for finding in findings]


def _time(amount: Amount) -> str:
    half = f" ±{numbers.duration(amount.half_width)}" if amount.half_width else ""
    return numbers.duration(abs(amount.value)) + half


def _ranked(steps: Sequence[Breakdown], measure: Measure) -> list[tuple[str, Amount]]:
    found = [(name, amount) for name in ranked_kernels(steps) if (amount := measure(name, None))]
    return sorted(found, key=lambda item: item[1].value, reverse=True)


def _shapes(text: str, kernel: str, steps: Sequence[Breakdown], measure: Measure) -> Finding:
    """The fewest shapes that make most of the kernel's amount, with their commands."""
    parts = [part for step in steps for part in step.parts if part.entry.benchmark == kernel]
    amounts = {
        layer: amount.value
        for _, layer in map(place_of, parts)
        if (amount := measure(kernel, layer))
    }
    whole = sum(amounts.values()) or 1.0
    chosen, covered = [], 0.0
    for layer in sorted(amounts, key=lambda layer: -amounts[layer] / whole)[:_MOST_NAMED]:
        if covered < _MOST_OF:
            chosen.append(layer)
            covered += amounts[layer] / whole
    how = "" if len(chosen) == len(amounts) else "mostly " if covered > 0.5 else "most of all "
    commands = [
        command
        for layer in chosen
        for command in micro_commands([part for part in parts if part.entry.layers[0] == layer])
    ]
    return Finding(f"{text}, {how}on {_COUNTS[len(chosen) - 1]}:", commands)


def _alone(step: Breakdown) -> Iterator[Finding]:
    whole = step.whole
    yield Finding(
        f"{step.name}'s step takes {_time(whole)}, and its kernels add up to "
        f"{share_with_interval(step.kernels.share_of(whole))} of that{_failures([step])}."
    )
    for rank, (kernel, amount) in enumerate(_ranked([step], step.of)[:_MOST_NAMED]):
        if not rank or amount.value >= _LEAST_SHARE * whole.value:
            text = (
                f"{share_with_interval(amount.share_of(whole))} of the step is {title_of(kernel)}"
            )
            yield _shapes(text, kernel, [step], step.of)


def _failures(steps: Sequence[Breakdown]) -> str:
    count = sum(len(step.unmeasured) for step in steps)
    return f"; {count} of the kernels could not be measured" * bool(count)


def _gap(step: Breakdown, base: Breakdown) -> Iterator[Finding]:
    assert step.step.ratio is not None
    ratio, _, interval = numbers.ratio_with_interval(step.step.ratio).partition(" ")
    opening = f"{step.name}'s step is {ratio}× {base.name}'s {interval}".rstrip()
    slow, fast = (step, base) if step.whole.value >= base.whole.value else (base, step)
    gap, both = slow.whole - fast.whole, [base, step]

    def excess(kernel: str, layer: str | None) -> Amount | None:
        more, less = slow.of(kernel, layer), fast.of(kernel, layer)
        return more - less if more and less else None

    def longer(amount: Amount) -> str:
        one, other = (slow, fast) if amount.value > 0 else (fast, slow)
        return f"{one.name} takes {_time(amount)} longer than {other.name}"

    def is_share(amount: Amount) -> bool:
        """Where large differences offset one another, a share of what is left says little."""
        return -_LEAST_SHARE * gap.value < amount.value < _MOST_SHARE * gap.value

    clear = [(kernel, amount) for kernel, amount in _ranked(both, excess) if amount.is_clear]
    offsets = [item for item in clear if abs(item[1].value) >= _LEAST_OFFSET * base.whole.value]
    if step.step.verdict not in ("faster", "slower"):
        tell = "the same" if step.step.verdict == "same" else "this run cannot tell them apart"
        yield Finding(f"{opening}: {tell}.")
    else:
        yield Finding(f"{opening}: {_time(gap)} {'more' if slow is step else 'less'}.")
        least_s = max(_LEAST_SHARE * gap.value, _LEAST_NAMED * base.whole.value)
        named = [item for item in clear if item[1].value >= least_s][:_MOST_NAMED]
        for kernel, amount in named:
            text = f"{share_with_interval(amount.share_of(gap))} of the gap is {title_of(kernel)}"
            text = text if is_share(amount) else f"In {title_of(kernel)}, {longer(amount)}"
            yield _shapes(text, kernel, both, excess)
        if not named:
            yield Finding("No one kernel clearly accounts for much of the gap.")
        offsets = [item for item in offsets if item[1].value < 0]
    for kernel, amount in sorted(offsets, key=lambda item: -abs(item[1].value))[:_MOST_NAMED]:
        yield _shapes(f"In {title_of(kernel)}, {longer(amount)}", kernel, both, excess)
    rest, where = slow.unaccounted - fast.unaccounted, "the kernels, in overhead or fusion"
    if step.step.verdict in ("faster", "slower") and is_share(rest) and rest.is_clear:
        share = share_with_interval(rest.share_of(gap))
        yield Finding(f"{share} of the gap lies outside {where}{_failures(both)}.")
    elif rest.is_clear:
        yield Finding(f"Outside {where}, {longer(rest)}{_failures(both)}.")
    else:
        yield Finding(f"Outside {where}, no difference is clear{_failures(both)}.")


def _overcounts(steps: Sequence[Breakdown]) -> Iterator[Finding]:
    for step in steps:
        if (share := step.kernels.share_of(step.whole)).value > _MOST_SUM:
            yield Finding(
                f"Take {step.name}'s kernels as a rough guide. They add up to "
                f"{share_with_interval(share)} of its step, in which they are fused or overlap."
            )
