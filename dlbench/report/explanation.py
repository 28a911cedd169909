"""What a breakdown shows, in plain sentences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from dlbench.report import numbers
from dlbench.report.breakdown import ranked_kernels, title_of
from dlbench.report.cases import printable
from dlbench.report.numbers import share_with_interval
from dlbench.report.reproducing import micro_commands
from dlbench.results.breakdown import Breakdown, Layers, shapes_of
from dlbench.stats.sums import Amount

_MOST_NAMED = 3  # Kernels, and shapes of each.
_LEAST_SHARE = 0.1  # Of a step or a gap, for a kernel to be named.
_LEAST_NAMED = 0.01  # Of a step, however small the gap.
_LEAST_OFFSET = 0.05  # Of a step, for a difference to be named that is no part of a gap.
_MOST_SHARE = 1.25  # Beyond it, large differences offset one another, and a share says little.
_MOST_SUM = 1.15
_MOST_OF = 0.75
_COUNTS = ("this shape", "these two shapes", "these three shapes")
_OUTSIDE = "the kernels, in overhead or fusion"

Measure = Callable[[str, Layers], Amount | None]


@dataclass(frozen=True)
class Finding:
    text: str
    commands: list[str] = field(default_factory=list)


def explain(steps: Sequence[Breakdown]) -> list[Finding]:
    """Explains each gap to the baseline or, where there is none, each step."""
    by_name = {step.name: step for step in steps}
    findings = [
        finding
        for step in steps
        if step.step.ratio and step.step.baseline in by_name
        for finding in _Gap(step, by_name[step.step.baseline]).findings()
    ]
    findings = findings or [finding for step in steps for finding in _alone(step)]
    findings += [
        Finding(
            f"Take {step.name}'s kernels as a rough guide: timed apart, they add up to "
            f"{share_with_interval(step.kernels.share_of(step.whole))} of its step."
        )
        for step in steps
        if _overcounts(step)
    ]
    return [Finding(printable(finding.text), finding.commands) for finding in findings]


def _overcounts(step: Breakdown) -> bool:
    return step.kernels.value > _MOST_SUM * step.whole.value


def _time(amount: Amount) -> str:
    half = f" ±{numbers.duration(amount.half_width)}" if amount.half_width else ""
    return numbers.duration(abs(amount.value)) + half


def _ranked(steps: Sequence[Breakdown], measure: Measure) -> list[tuple[str, Amount]]:
    found = [(name, amount) for name in ranked_kernels(steps) if (amount := measure(name, ()))]
    return sorted(found, key=lambda item: item[1].value, reverse=True)


def _on_shapes(text: str, kernel: str, steps: Sequence[Breakdown], measure: Measure) -> Finding:
    """Adds the fewest shapes that make most of the kernel's amount, with their commands."""
    amounts = [
        (shape, a.value) for shape in shapes_of(steps, kernel) if (a := measure(kernel, shape))
    ]
    whole = sum(value for _, value in amounts) or 1.0
    chosen, covered = [], 0.0
    for layers, value in sorted(amounts, key=lambda item: -item[1] / whole)[:_MOST_NAMED]:
        if covered < _MOST_OF:
            chosen.append(layers)
            covered += value / whole
    how = "" if len(chosen) == len(amounts) else "mostly " if covered > 0.5 else "most of all "
    commands = [
        command
        for layers in chosen
        for command in micro_commands([p for step in steps for p in step.parts_of(kernel, layers)])
    ]
    return Finding(f"{text}, {how}on {_COUNTS[len(chosen) - 1]}:", list(dict.fromkeys(commands)))


def _unmeasured(steps: Sequence[Breakdown]) -> str:
    kernels = dict.fromkeys(part.entry.benchmark for step in steps for part in step.unmeasured)
    return " and ".join(map(title_of, kernels))


def _alone(step: Breakdown) -> Iterator[Finding]:
    whole, failed = step.whole, _unmeasured([step])
    assert step.step.timing is not None
    time = numbers.with_uncertainty(numbers.duration(whole.value), step.step.timing.metric_s)
    yield Finding(
        f"{step.name}'s step takes {time}, and its kernels add up to "
        f"{share_with_interval(step.kernels.share_of(whole))} of that"
        + (f", without what could not be measured of {failed}" if failed else "")
        + "."
    )
    ranked = _ranked([step], step.at_least)
    told = [item for item in ranked if item[1].is_clear or item[1].half_width is None]
    for rank, (kernel, amount) in enumerate(told[:_MOST_NAMED]):
        if amount.value > (_LEAST_SHARE * whole.value if rank else 0):
            share, least = share_with_interval(amount.share_of(whole)), step.of(kernel) is None
            text = f"{'At least ' if least else ''}{share} of the step is {title_of(kernel)}"
            if _overcounts(step):
                text = f"Timed apart, {_time(amount)} go to {title_of(kernel)}"
            yield _on_shapes(text, kernel, [step], step.at_least)


class _Gap:
    def __init__(self, step: Breakdown, base: Breakdown) -> None:
        self._step, self._base, self._both = step, base, [base, step]
        self._fast, self._slow = sorted(self._both, key=lambda found: found.whole.value)
        self._gap = self._slow.whole - self._fast.whole
        self._decided = step.step.verdict in ("faster", "slower")

    def findings(self) -> Iterator[Finding]:
        yield Finding(self._opening())
        base_s = self._base.whole.value
        clear = [item for item in _ranked(self._both, self._excess) if item[1].is_clear]
        offsets = [item for item in clear if abs(item[1].value) >= _LEAST_OFFSET * base_s]
        named = []
        if self._decided:
            least_s = max(_LEAST_SHARE * self._gap.value, _LEAST_NAMED * base_s)
            named = [item for item in clear if item[1].value >= least_s][:_MOST_NAMED]
            offsets = [item for item in offsets if item[1].value < 0]
            if not named:
                yield Finding("No one kernel clearly accounts for much of the gap.")
        offsets.sort(key=lambda item: -abs(item[1].value))
        for kernel, amount in [*named, *offsets[:_MOST_NAMED]]:
            yield _on_shapes(self._of_kernel(kernel, amount), kernel, self._both, self._excess)
        yield Finding(self._remainder())
        rest = self._slow.unaccounted - self._fast.unaccounted
        placed_s = sum(amount.value for _, amount in clear) + rest.value * rest.is_clear
        if self._decided and placed_s < self._gap.value / 2 and not _unmeasured(self._both):
            yield Finding("Most of the gap is lost in the noise; a larger --budget may place it.")

    def _opening(self) -> str:
        row = self._step.step
        assert row.ratio is not None
        ratio, _, interval = numbers.times(row.ratio).partition(" ")
        end = "the same" if row.verdict == "same" else "this run cannot tell them apart"
        if self._decided:
            # The verdict is the ratio's. A wide gap's own interval could seem to deny it.
            gap = _time(self._gap) if self._gap.is_clear else numbers.duration(self._gap.value)
            end = f"{gap} {'more' if self._slow is self._step else 'less'}"
        return (
            f"{self._step.name}'s step is {ratio} {self._base.name}'s {interval}".rstrip()
            + f": {end}."
        )

    def _excess(self, kernel: str, layers: Layers) -> Amount | None:
        more, less = self._slow.of(kernel, layers), self._fast.of(kernel, layers)
        return more - less if more and less else None

    def _longer(self, amount: Amount) -> str:
        one, other = (self._slow, self._fast) if amount.value > 0 else (self._fast, self._slow)
        return f"{one.name} takes {_time(amount)} longer than {other.name}"

    def _share(self, amount: Amount) -> str | None:
        if self._decided and 0 < amount.value < _MOST_SHARE * self._gap.value:
            return share_with_interval(amount.share_of(self._gap))
        return None

    def _of_kernel(self, kernel: str, amount: Amount) -> str:
        title = title_of(kernel)
        for step in self._both:
            title += f" (for which {step.name} has no kernel)" if not step.parts_of(kernel) else ""
        if share := self._share(amount):
            return f"{share} of the gap is {title}"
        return f"In {title}, {self._longer(amount)}"

    def _remainder(self) -> str:
        if failed := _unmeasured(self._both):
            return f"Not all of {failed} could be measured, so the rest cannot be placed."
        rest = self._slow.unaccounted - self._fast.unaccounted
        if not rest.is_clear:
            return f"Outside {_OUTSIDE}, no difference is clear."
        if share := self._share(rest):
            return f"{share} of the gap lies outside {_OUTSIDE}."
        return f"Outside {_OUTSIDE}, {self._longer(rest)}."
