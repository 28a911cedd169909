"""`benchmark.stats`, with the names and the definitions that pytest-benchmark documents."""

import statistics
from typing import Any, Dict, List


def _lower_quartile(ordered: List[float]) -> float:
    """Gives the lower half's median. An odd count averages it with and without the middle."""
    half = len(ordered) // 2
    if len(ordered) % 2 == 0:
        return statistics.median(ordered[:half])
    return (statistics.median(ordered[: half or 1]) + statistics.median(ordered[: half + 1])) / 2


def _figures(times_s: List[float]) -> Dict[str, Any]:
    ordered, mean = sorted(times_s), statistics.mean(times_s)
    stddev = statistics.stdev(times_s) if times_s[1:] else 0.0
    q1, q3 = _lower_quartile(ordered), -_lower_quartile([-time for time in reversed(ordered)])
    reach = 1.5 * (q3 - q1)
    within = [time for time in ordered if q1 - reach <= time <= q3 + reach]
    far = sum(not mean - stddev <= time <= mean + stddev for time in ordered)
    return {
        "min": ordered[0],
        "max": ordered[-1],
        "mean": mean,
        "stddev": stddev,
        "rounds": len(ordered),
        "median": statistics.median(ordered),
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": len(ordered) - len(within),
        "stddev_outliers": far,
        "outliers": f"{far};{len(ordered) - len(within)}",
        "ld15iqr": within[0],
        "hd15iqr": within[-1],
        "ops": 1 / mean if mean else 0.0,
        "total": sum(times_s),
    }


class Figures:
    """The statistics of this process's samples, as attributes."""

    def __init__(self, times_s: List[float]) -> None:
        self._figures = _figures(times_s)
        vars(self).update(self._figures, data=times_s, sorted_data=sorted(times_s))

    def as_dict(self) -> Dict[str, Any]:
        return dict(self._figures)


class Stats:
    """The test's names and its figures, each as an attribute or a key."""

    def __init__(self, times_s: List[float], iterations: int, about: Dict[str, Any]) -> None:
        self.stats, self.iterations, self.has_error = Figures(times_s), iterations, False
        self._about, self._times_s = {**about, "options": {}}, times_s
        vars(self).update(self._about, data=times_s, **self.stats.as_dict())

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, key: str, default: object = None) -> Any:
        return vars(self).get(key, default)

    def as_dict(
        self,
        include_data: bool = True,
        flat: bool = False,
        stats: bool = True,
        cprofile: Any = None,
    ) -> Dict[str, Any]:
        figures = {**self.stats.as_dict(), "iterations": self.iterations}
        if include_data:
            figures["data"] = self._times_s
        return {**self._about, **({} if not stats else figures if flat else {"stats": figures})}
