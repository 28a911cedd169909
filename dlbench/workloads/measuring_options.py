"""The options that every measuring command shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from dlbench.engine import contestants
from dlbench.engine.plan import Case, SamplingLimits, Versus
from dlbench.engine.schedule import pilot
from dlbench.errors import OptionError
from dlbench.options import (
    format_option,
    metric_option,
    one,
    percent,
    repeated,
    switch,
    verbose_option,
)
from dlbench.results.records import Metric
from dlbench.specs.options import Option, choice, integer, one_of, positive
from dlbench.specs.settings import DTYPE_ALIASES, EXECUTIONS, ITEM_BYTES, parse_device
from dlbench.stats.power import MOST_REPLICATES
from dlbench.workloads.sweeps import Sweeps

_GATE_REPLICATES = 8  # With fewer, a test that is corrected for many rows finds little.


def _dtype(text: str) -> str:
    return choice(*ITEM_BYTES)(DTYPE_ALIASES.get(text.lower(), text))


def _percentage(text: str) -> float:
    return positive(50)(text.removesuffix("%"))


def _versus(text: str) -> Versus:
    parameter, equals, value = (part.strip() for part in text.partition("="))
    if not parameter or (equals and not value):
        raise ValueError(f"{text!r} is not of the form PARAM[=VALUE]")
    return Versus(parameter.lower().replace("-", "_"), value or None)


# An empty default is worked out later, from the machine or the framework.
SETTINGS = [
    Option("dtype", "TYPE", _dtype, "float32", ", ".join(ITEM_BYTES)),
    Option("device", "cpu|cuda:N", parse_device, "cpu", "where to run"),
    Option("threads", "N", integer(), "", "CPU threads (default: one for each usable core)"),
    one_of("vendor_kernels", "on|off", "oneDNN and cuDNN"),
    one_of(
        "execution",
        "|".join(EXECUTIONS),
        "how the framework runs it (default: its usual way for the job)",
        "",
    ),
]


@dataclass(frozen=True, kw_only=True)
class MeasuringOptions:
    """A kind subclasses it, for options and defaults of its own."""

    usual_budget_s: ClassVar[float] = 2.0
    usual_frameworks: ClassVar[str] = "all that are found"
    usual_versus: ClassVar[str] = "framework"

    sweeps: Sweeps = field(default_factory=dict)  # What was given for the cases' parameters.
    framework: tuple[str, ...] = repeated(
        str,
        contestants.FORM,
        "the contestants, the baseline first; an OPTION is an execution mode or a dtype, and WHERE "
        "a version from `dlbench env`, or the path of a Python or of Torch7 "
        "(default: {usual_frameworks})",
    )
    versus: Versus | None = one(
        _versus, "PARAM[=VALUE]", "what is compared, and its baseline (default: {usual_versus})"
    )
    revision: tuple[str, ...] = repeated(
        str, "OLD,NEW,...", "git revisions as the contestants; . is the working tree"
    )
    build: str | None = one(str, "COMMAND", "run once in each revision's checkout")
    results: str | None = one(
        choice("must-agree", "may-differ"),
        "must-agree|may-differ",
        "whether a revision whose result differs gets a verdict (default: must-agree)",
    )
    fail_on_regression: float | None = one(
        percent, "PERCENT", "exit with 1 if a row is this much slower than its baseline"
    )
    budget: float | None = one(
        positive(1e6), "SECONDS", "sampling time a row (default: {usual_budget_s:g})"
    )
    replicates: int | None = one(
        integer(1, MOST_REPLICATES), "N", "independent timings of a row (default: 3 to 24)"
    )
    detect: float | None = one(_percentage, "PERCENT", "size the run to find this difference")
    start: str | None = one(
        choice("fresh", "fork"),
        "fresh|fork",
        "an import for each replicate, or one for all (default: a few)",
    )
    wait_for_quiet: float | None = one(
        positive(1e6, or_zero=True), "SECONDS", "a group's longest wait for unshared cores"
    )
    metric: Metric | None = metric_option("wall; on a GPU, device for kernels and explain")
    margin: float | None = one(_percentage, "PERCENT", "a ratio within it is `same` (default: 2)")
    timeout: float | None = one(positive(1e9), "SECONDS", "each row's deadline, imports aside")
    seed: int | None = one(integer(0), "N", "of the inputs and the order of turns (default: 0)")
    output: Path | None = one(Path, "FILE", "the result file (default: a new one under results/)")
    resume: bool = switch("measure only what the result file lacks")
    retry_failed: bool = switch("with --resume, also the groups that have a failed row")
    format: str | None = format_option()
    verbose: bool = verbose_option()

    @property
    def uses_other_hosts(self) -> bool:
        return False

    def revision_names(self) -> list[str]:
        names = [name.strip() for text in self.revision for name in text.split(",") if name.strip()]
        if self.revision and not (names and all(map(str.isprintable, names))):
            raise OptionError("revision", "name the revisions, as in main,.")
        if twice := [name for name in names if names.count(name) > 1]:
            advice = "to set a commit against itself, spell it in two ways, as in HEAD,HEAD~0"
            raise OptionError("revision", f"{twice[0]!r} comes twice; {advice}")
        if (self.build or self.results) and not names:
            raise OptionError("build" if self.build else "results", "it needs --revision")
        if self.versus and names:
            raise OptionError(
                "versus", "the revisions are what is compared; name the old one first"
            )
        return names

    def sweeping(self, **sweeps: Sequence[object]) -> Self:
        """Gives the options these defaults for sweeps that were not given."""
        return replace(self, sweeps={**sweeps, **self.sweeps})

    @property
    def is_on_gpus(self) -> bool:
        return "cpu" not in (self.sweeps.get("device") or ["cpu"])

    def for_kernels(self) -> Self:
        """On GPUs, wall time would compare launches, and a warm L2 would overstate bandwidth."""
        if not self.is_on_gpus:
            return self
        return replace(self.sweeping(cache=["cold"]), metric=self.metric or "device")

    def explaining(self, cases: Sequence[Case]) -> Self:
        """Makes device time the default metric, if all of the cases have it."""
        has_it = all(case.workload.has_device_time() for case in cases)
        return replace(self, metric=self.metric or ("device" if has_it else None))

    def limits(self, usual_budget_s: float | None = None) -> SamplingLimits:
        if self.detect and (self.budget or self.replicates):
            raise OptionError(
                "detect", "it chooses the budget and the replicates; give it or those"
            )
        budget_s, replicates = self.budget or usual_budget_s or self.usual_budget_s, self.replicates
        if self.fail_on_regression is not None and not self.detect:
            if replicates == 1:
                raise OptionError("replicates", "--fail-on-regression needs two or more")
            replicates = replicates or max(_GATE_REPLICATES, pilot.default_replicates(budget_s))
        return SamplingLimits(
            budget_s=budget_s,
            timeout_s=self.timeout,
            replicates=replicates,
            gate=self.fail_on_regression,
            may_differ=self.results == "may-differ",
            # A difference that is looked for should not be called `same`.
            margin=(self.margin or min(2, (self.detect or 4) / 2)) / 100,
            detect=self.detect and self.detect / 100,
            quiet_wait_s=self.wait_for_quiet or 0.0,
            start=self.start,
            seed=self.seed or 0,
            metric=self.metric or "wall",
        )
