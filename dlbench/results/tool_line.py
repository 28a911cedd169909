"""The line in which the original dlbench's tools report: `-t TOTAL -a BATCH -I EPOCHS`."""

import math
import re

from msgspec.structs import replace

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
    """Parses an epoch, and takes its middle figure as the accuracy, whatever that is."""
    parts = [part.strip() for part in text.split(":")]
    if len(parts) != 3 or not re.fullmatch("[0-9]{1,9}", parts[0]):
        raise ValueError(f"{text[:40]!r} is not of the form EPOCH:ACCURACY:LOSS")
    accuracy, loss = (
        None if part in ("-", "_", "") else _number(part, f"the {what} of epoch {parts[0]}")
        for part, what in zip(parts[1:], ("accuracy", "loss"), strict=True)
    )
    return ReportedEpoch(number=int(parts[0]), accuracy=accuracy, loss=loss)


def _with_accuracy(epoch: ReportedEpoch, full_marks: int) -> ReportedEpoch:
    if not 0 <= (epoch.accuracy or 0) <= full_marks:
        raise ValueError(f"the accuracy of epoch {epoch.number} is {epoch.accuracy:g}")
    return replace(epoch, accuracy=epoch.accuracy and epoch.accuracy / full_marks)


def _with_perplexity(epoch: ReportedEpoch) -> ReportedEpoch:
    if epoch.accuracy is not None and epoch.accuracy < 1:
        raise ValueError(f"the perplexity of epoch {epoch.number} is {epoch.accuracy:g}")
    return replace(epoch, accuracy=None, perplexity=epoch.accuracy)


def parse_line(line: str, net_type: str = "") -> Reported:
    """Parses a tool script's line. Raises ValueError with the cause.

    A middle figure above 1 is a percentage, but for the `net_type` rnn a validation perplexity.
    That, or an rnn's `_`, marks the scripts that give a training perplexity as the loss.
    """
    _, *pieces = re.split(r"(?:^|\s)(-[A-Za-z])(?=\s|$)", line)
    fields = dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))
    if 2 * len(fields) < len(pieces):
        raise ValueError("a flag comes twice")
    listed = fields.get("-I", "").strip("\"'")
    epochs = [_epoch(text) for text in listed.split(",") if text.strip(" -")]
    above_one = any((epoch.accuracy or 0) > 1 for epoch in epochs)
    perplexities = net_type == "rnn" and (above_one or ":_:" in listed)
    return Reported(
        total_s=_seconds(fields, "-t"),
        batch_s=_seconds(fields, "-a"),
        epochs=[
            _with_perplexity(epoch)
            if perplexities
            else _with_accuracy(epoch, 100 if above_one else 1)
            for epoch in epochs
        ],
        loss_is_perplexity=perplexities,
    )


def spell_line(reported: Reported) -> str:
    def figure(value: float | None, unknown: str = "-") -> str:
        return unknown if value is None else f"{value:.6g}"

    def middle(epoch: ReportedEpoch) -> str:
        if reported.loss_is_perplexity:
            return figure(epoch.perplexity, "_")
        return figure(epoch.accuracy)

    epochs = ",".join(
        f"{epoch.number}:{middle(epoch)}:{figure(epoch.loss)}" for epoch in reported.epochs
    )
    return f"-t {figure(reported.total_s)} -a {figure(reported.batch_s)} -I {epochs}".rstrip()
