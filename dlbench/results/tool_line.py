"""The line in which the original dlbench's tools report: `-t TOTAL -a BATCH -I EPOCHS`."""

import math
import re

from dlbench.results.records import Reported, ReportedEpoch

FORM = "-t TOTAL_SECONDS -a SECONDS_PER_BATCH -I EPOCH:ACCURACY:LOSS,..."
_START = re.compile(r"(?:^|\s)-[taI]\s")


def resembles(line: str) -> bool:
    return len({flag.strip() for flag in _START.findall(line + " ")}) > 1


def _number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{what} is {text[:40]!r}, which is not a number") from None
    if not math.isfinite(number):
        raise ValueError(f"{what} is {text[:40]}")
    return number


def _seconds(fields: dict[str, str], flag: str) -> float:
    if flag not in fields:
        raise ValueError(f"it has no {flag}")
    if not 1e-12 <= (time_s := _number(fields[flag], flag)) <= 1e12:
        raise ValueError(f"{flag} is {fields[flag][:40]}, which is not a time in seconds")
    return time_s


def _epoch(text: str) -> ReportedEpoch:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) != 3 or not re.fullmatch("[0-9]{1,9}", parts[0]):
        raise ValueError(f"{text[:40]!r} is not of the form EPOCH:ACCURACY:LOSS")
    accuracy, loss = (
        None if part in ("-", "") else _number(part, f"the {what} of epoch {parts[0]}")
        for part, what in zip(parts[1:], ("accuracy", "loss"), strict=True)
    )
    if accuracy is not None and not 0 <= accuracy <= 100:
        raise ValueError(f"the accuracy of epoch {parts[0]} is {parts[1][:40]}")
    return ReportedEpoch(number=int(parts[0]), accuracy=accuracy, loss=loss)


def parse_line(line: str) -> Reported:
    """Raises ValueError with the cause."""
    _, *pieces = re.split(r"(?:^|\s)(-[A-Za-z])(?=\s|$)", line)
    fields = dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))
    if 2 * len(fields) < len(pieces):
        raise ValueError("a flag comes twice")
    epochs = [_epoch(text) for text in fields.get("-I", "").split(",") if text.strip(" -")]
    if any((epoch.accuracy or 0) > 1 for epoch in epochs):  # The tool gives percentages.
        epochs = [
            ReportedEpoch(number=e.number, accuracy=e.accuracy and e.accuracy / 100, loss=e.loss)
            for e in epochs
        ]
    return Reported(total_s=_seconds(fields, "-t"), batch_s=_seconds(fields, "-a"), epochs=epochs)


def spell_line(reported: Reported) -> str:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.6g}"

    epochs = ",".join(f"{e.number}:{figure(e.accuracy)}:{figure(e.loss)}" for e in reported.epochs)
    return f"-t {figure(reported.total_s)} -a {figure(reported.batch_s)} -I {epochs}".rstrip()
