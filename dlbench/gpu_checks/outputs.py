"""Whether right outputs pass, and wrong ones do not."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator

from dlbench.engine.failure import Failure
from dlbench.engine.plan import PlannedRow
from dlbench.engine.workload import Executor
from dlbench.gpu_checks.session import TIMEOUT_S, GpuSession, Outcome, judged
from dlbench.specs.kernel import find_kernel, kernel_names
from dlbench.worker.operation import Called
from dlbench.workloads.kernel.workload import KernelExecutor, KernelWorkload

_QUICK_MODELS = ("fcn5", "alexnet", "lstm")
_MORE_MODELS = ("resnet", "resnet50", "alexnet-imagenet", "lstm64", "fcn5-synthetic", "fcn8")


def _verify(executor: Executor) -> float:
    with contextlib.closing(executor):
        executor.prepare(TIMEOUT_S)
        return max(executor.verify(number, TIMEOUT_S).error or 0.0 for number in (0, 1))


def _status(bench: GpuSession, row: PlannedRow) -> tuple[str, str]:
    try:
        keys = row.workload.workers(row.contestant, 0)
        bench.pool.ensure_started(keys, [], 0)
        _verify(row.workload.executor(bench.pool, keys, 0))
    except Failure as failure:
        return failure.status, failure.reason
    return "verified", ""


def _verify_all(bench: GpuSession, commands: dict[str, dict[str, object]]) -> Iterator[Outcome]:
    counts = {contestant.label: Counter[str]() for contestant in bench.contestants}
    for command, options in commands.items():
        for group in bench.plan(command, bench.contestants, **options):
            for row in group.rows:
                status, reason = ("not reached", "") if bench.is_late else _status(bench, row)
                counts[row.entry.label][status] += 1
                if reason and status != "unsupported":
                    yield judged(False, f"{row.entry.label}, {row.entry.case}: {status}: {reason}")
    for label, statuses in counts.items():
        tally = ", ".join(f"{count} {status}" for status, count in statuses.items())
        yield judged(
            statuses["verified"] and statuses.keys() <= {"verified", "unsupported"},
            f"{label}: {tally}",
        )


def kernels(bench: GpuSession) -> Iterator[Outcome]:
    """Verifies every kernel, at the sizes that suit a CPU, whose references are quick."""
    commands: dict[str, dict[str, object]] = {}
    for kernel, name in ((find_kernel(name), name) for name in kernel_names()):
        usual = {option.name: option.default.partition(",")[0] for option in kernel.options}
        passes = [name for name in ("forward", "backward") if name in kernel.passes]
        commands[f"micro {name}"] = {
            **{key: usual[key] for key, _ in kernel.on_gpu},
            "pass": ",".join(passes if bench.thorough else passes[-1:]),
            "dtype": "float32,bfloat16" if bench.thorough else "float32",
        }
    return _verify_all(bench, commands)


def models(bench: GpuSession) -> Iterator[Outcome]:
    more: dict[str, object] = {"mode": "train,infer", "dtype": "float32,bfloat16"}
    options = {"batch_size": 8, **(more if bench.thorough else {})}
    return _verify_all(bench, {f"macro {name}": options for name in _QUICK_MODELS})


def larger_models(bench: GpuSession) -> Iterator[Outcome]:
    return _verify_all(bench, {f"macro {name}": {"batch_size": 8} for name in _MORE_MODELS})


class _Unsuspecting(KernelExecutor):
    def _require_as_asked(self, called: Called, dtype: str, execution: str | None) -> None:
        """Accepts any label, so that only the values can give the type away."""


def tf32_as_float32(bench: GpuSession) -> Iterator[Outcome]:
    who = bench.contestants[0]
    strict = bench.plan("micro gemm", [who], shape="1024x1024x1024")[0].rows[0].workload
    assert isinstance(strict, KernelWorkload)
    lax = dataclasses.replace(strict, setup=strict.setup._replace(tf32=True))
    try:
        bench.pool.ensure_started(keys := lax.workers(who, 0), [], 0)
        error = _verify(_Unsuspecting(lax, bench.pool, keys, 0))
    except Failure as failure:
        if failure.status == "unsupported":
            yield Outcome("skip", failure.reason)
        else:
            yield judged(failure.status == "wrong-result", f"{who.label}: {failure.reason}")
    else:
        yield judged(False, f"{who.label}: it passed, with an error of {error:.1e}")


def convolutions_of_5x5(bench: GpuSession) -> Iterator[Outcome]:
    """Autotuning chooses anew for each shape, and may choose Winograd's algorithm."""
    inputs = ",".join(f"{batch}x64x32x32" for batch in (16, 64, 256))
    options: dict[str, object] = {
        "input": inputs,
        "filters": "64x5x5",
        "stride": 1,
        "pass": "backward",
    }
    return _verify_all(bench, {"micro conv": options})
