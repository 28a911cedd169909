"""Times by operator, from ONNX Runtime's trace."""

from typing import Any, Dict, List, Sequence

Event = Dict[str, Any]


def operator_times(events: Sequence[Event]) -> List[Dict[str, float]]:
    """Gives each call's nanoseconds by operator. A loop or a branch gets what its body leaves."""
    calls: List[Dict[str, float]] = []
    times: Dict[str, float] = {}
    ended: List[Event] = []
    for event in events:  # They come in the order in which they ended.
        if event["name"] == "model_run":
            calls.append(times)
            times, ended = {}, []
        elif event["name"].endswith("_kernel_time"):
            operator, own_us = event["args"]["op_name"], event["dur"]
            while operator in ("If", "Loop", "Scan") and ended and ended[-1]["ts"] >= event["ts"]:
                own_us -= ended.pop()["dur"]
            ended.append(event)
            times[operator] = times.get(operator, 0.0) + 1e3 * max(own_us, 0)
    return calls
