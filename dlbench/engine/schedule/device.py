"""One row's device time while it is measured: its method, and what to do when that fails."""

from collections.abc import Callable

from dlbench.results.records import DeviceTurn
from dlbench.worker.device_time import METHODS, NoDeviceTime
from dlbench.worker.operation import DeviceSampled

Sampler = Callable[[str, int], DeviceSampled]  # Given the method and the number of calls.

ROUNDS_BESIDE_WALL_TIME = 3
_MOST_CALLS = 16
_LONGEST_LEAD_IN_S = 0.1
_TRIES = 3


class _NoWork(NoDeviceTime):
    """Events would only time their own floor."""


def device_turn(sample: Sampler, method: str, calls: int, call_s: float) -> DeviceTurn:
    """Times about `calls` calls, less any whose records were lost. Raises NoDeviceTime."""
    lead_in = call_s < _LONGEST_LEAD_IN_S  # It would find another row's data in the caches.
    for _ in range(_TRIES):
        made, refusal = sample(method, min(calls, _MOST_CALLS) + lead_in)
        if refusal:
            raise NoDeviceTime(refusal)
        if whole := [call for call in made[lead_in:] if call is not None]:
            if any(call.launches == 0 for call in whole):
                raise _NoWork("CUPTI saw a call that ran nothing on the GPU")
            return DeviceTurn(
                span_ns=[max(1, call.span_ns) for call in whole],
                busy_ns=[max(1, call.busy_ns) for call in whole if call.busy_ns is not None],
                launches=[call.launches for call in whole if call.launches],
            )
    raise NoDeviceTime("CUPTI keeps losing records")


class DeviceMethod:
    """Chooses a row's method for device time once, so that its samples never mix two."""

    def __init__(self) -> None:
        self.name = ""
        self.doubt = ""  # Why it is not CUPTI.

    @property
    def is_given_up(self) -> bool:
        return bool(self.doubt) and not self.name

    def begin(self, sample: Sampler, call_s: float) -> None:
        """A replicate's first call, which also pays for attaching."""
        for method in [self.name] if self.name else METHODS:
            try:
                device_turn(sample, method, 1, call_s)
            except NoDeviceTime as error:
                self.give_up(str(error))
                if isinstance(error, _NoWork):
                    return
            else:
                self.name = method
                return

    def give_up(self, why: str) -> None:
        self.name, self.doubt = "", "; ".join(dict.fromkeys(filter(None, [self.doubt, why])))
