"""Runs the checks in turn, so that the failure of one costs no other."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from dlbench.engine.contestants import Contestant
from dlbench.engine.failure import Failure
from dlbench.engine.workers.pool import WorkerPool
from dlbench.gpu_checks import judging, outputs, own_models, readings, timers
from dlbench.gpu_checks.session import GpuSession, Outcome, Skip, judged
from dlbench.specs.settings import WorkerSetup
from dlbench.system.limits import default_threads
from dlbench.workloads.kernel.health import check_in_pool

Check = Callable[[GpuSession], Iterator[Outcome]]

# The first needs a worker that CUPTI has never seen, and the profiler spoils it for any later one.
CHECKS: dict[str, Check] = {
    "Wall time grows by at most 10% once CUPTI has come and gone": timers.tracing_leaves_no_cost,
    "The timers agree within 2% on a 16-bit 8192³ GEMM": timers.large_product,
    "Work on a side stream is timed whole": timers.side_stream,
    "A 256³ GEMM's device time is within 10% of torch.profiler's": timers.small_product,
    "Each framework has device time": timers.device_time_of_each,
    "Power, clock and memory are plausible beside nvidia-smi": readings.readings,
    "TF32 passed off as float32 is caught": outputs.tf32_as_float32,
    "judge accepts honest candidates, and rejects work hidden on a stream": judging.streams,
    "judge checks a large problem in the GPU's own memory": judging.sharing,
    "Neither the host nor persisting L2 hides time from judge": judging.hidden_time,
    "A cold L2 slows a call whose tensors fit in it": timers.cold_cache,
    "5x5 convolutions are strictly float32": outputs.convolutions_of_5x5,
    "Every kernel verifies": outputs.kernels,
    "Models verify": outputs.models,
    "A model that only a GPU can run has its reference there": own_models.references,
    "CUDA graphs replay, and a frozen result is caught": own_models.replays,
    "Verdicts on device time hold": timers.verdicts,
}
_THOROUGH: dict[str, Check] = {"The larger models verify": outputs.larger_models}


def _contained(check: Check, bench: GpuSession) -> Iterator[Outcome]:
    try:
        yield from [judged(False, "time ran out before it")] if bench.is_late else check(bench)
    except Skip as why:
        yield Outcome("skip", str(why))
    except Failure as failure:
        yield judged(False, f"{failure.status}: {failure.reason}")
    except Exception as error:  # On untried hardware, that is a finding like any other.
        yield judged(False, f"{type(error).__name__}: {error}")


def run_checks(
    device: str, contestants: Sequence[Contestant], thorough_s: float | None = None
) -> Iterator[tuple[str, Outcome]]:
    """Yields each outcome with its check's title. With `thorough_s`, it tries more for so long."""
    deadline = time.monotonic() + (thorough_s or float("inf"))
    with contextlib.closing(WorkerPool([])) as pool:
        able, title = [], "Each framework reaches the GPU"
        setup = WorkerSetup(device, default_threads())
        for who, found in zip(contestants, check_in_pool(pool, contestants, setup), strict=True):
            if not isinstance(found, Failure):
                able.append(who)
                yield title, judged(True, f"{who.label} {found.version} ({found.libraries})")
            else:
                lacking = found.status in ("unavailable", "unsupported")
                yield title, Outcome("skip" if lacking else "FAIL", f"{who.label}: {found.reason}")
        if not able:
            yield title, judged(False, "none does, so nothing else can be checked")
            return
        bench = GpuSession(device, able, pool, thorough_s is not None, deadline)
        for title, check in (CHECKS | _THOROUGH if bench.thorough else CHECKS).items():
            yield from ((title, outcome) for outcome in _contained(check, bench))
