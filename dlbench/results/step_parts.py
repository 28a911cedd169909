"""What each kernel of an explained step contributes to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlbench.results.records import Entry
from dlbench.stats.intervals import Estimate, geometric_mean
from dlbench.stats.sums import Amount, total


@dataclass(frozen=True, slots=True)
class InStep:
    amount: Amount
    share: Estimate


def amount_of(medians_s: Sequence[float]) -> Amount:
    return Amount(geometric_mean(medians_s).value, medians_s)


def _way_in(entry: Entry) -> tuple[object, bool]:
    return entry.parameters.get("execution"), entry.parameters.get("pass") == "forward"


def share_steps(
    entries: Sequence[Entry], medians: Mapping[int, list[float]], busy: Mapping[int, list[float]]
) -> dict[int, InStep]:
    """Gives each kernel's part of its step, and each step's sum of them, by position.

    A kernel counts with the time for which it kept a GPU `busy`, where that is given.
    """
    if not any(entry.layers for entry in entries):
        return {}
    shares = {}
    for step in (position for position in medians if not entries[position].layers):
        whole = amount_of(medians[step])
        kernels = [
            n for n in medians if entries[n].layers and entries[n].name == entries[step].name
        ]
        empty = {
            _way_in(entries[n]): amount_of(medians[n]) for n in kernels if entries[n].is_empty_call
        }
        parts = {}
        for n in (n for n in kernels if not entries[n].is_empty_call):
            way_in = empty.get(_way_in(entries[n]), whole * 0)
            parts[n] = (amount_of(busy.get(n, medians[n])) - way_in) * len(entries[n].layers)
        if parts:
            parts[step] = total(parts.values(), whole)
        shares.update({n: InStep(part, part.share_of(whole)) for n, part in parts.items()})
    return shares
