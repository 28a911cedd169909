"""A profiled call's time by kind of operator, in words that all runtimes share."""

import re
import statistics
from collections.abc import Mapping, Sequence

from dlbench.stats.sums import Amount

ATTENTION, PRODUCT, SOFTMAX = "attention", "matrix product", "softmax"
# The first that matches an operator's name, in lower case and without its namespace.
_KINDS = {
    "fused kernels": r"^(cpp|triton)\w*_fused|^subgraph",
    ATTENTION: r"attention|^mha|sdpa",
    "recurrent": r"lstm|gru|rnn",
    "convolution": r"conv(?!ert)",
    PRODUCT: r"matmul|gemm|fullyconnected|einsum|(^|_)linear|^(add|badd)?b?mm",
    "type conversion": r"quantiz|convert|^cast|^to$|^_to_copy",
    "optimiser": r"adam|foreach",
    "loss": r"loss|entropy",
    "normalisation": r"norm(?!al_?$)|^mvn|^rms",
    SOFTMAX: r"softmax",
    "pooling": r"pool",
    "lookup": r"gather|embedding|index",
    "data movement": r"transpose|reorder|reshape|view|permute|concat|^cat|split|slice|select|"
    r"contiguous|copy|clone|expand|squeeze|flatten|^t$|chunk|stack|^pad|broadcast",
    "elementwise": r"elu|silu|swish|sigmoid|tanh|erf|clip|clamp|hard|threshold|dropout|eltwise|"
    r"where|sqrt|^(qlinear|r)?(add|sub|mul|div|pow|neg|exp|log|abs)_?$",
}


def kind_of(operator: str) -> str:
    """One of no known kind is a kind by itself."""
    name = operator.rpartition("::")[2].lower()
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name)), name)


def by_kind(
    replicates: Sequence[Mapping[str, float]], merged: Mapping[str, str] | None = None
) -> dict[str, Amount]:
    """Sums each replicate's seconds by kind of operator. `merged` renames kinds, to join them."""
    times_s: dict[str, list[float]] = {}
    for number, operators in enumerate(replicates):
        for operator, time_s in operators.items():
            kind = (merged or {}).get(kind_of(operator), kind_of(operator))
            times_s.setdefault(kind, [0.0] * len(replicates))[number] += time_s
    return {kind: Amount(statistics.fmean(time_s), time_s) for kind, time_s in times_s.items()}
