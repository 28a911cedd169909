"""Prints what share of a hand-written model's step torch.profiler gives each kind of kernel."""

import collections
import json
import re
import sys

import models_torch
from torch.profiler import ProfilerActivity, profile

KINDS = {
    "conv": "conv",
    "batchnorm": "batch_?norm",
    "rnn": "lstm|rnn",
    "gemm": "linear|addmm|::mm",
    "activation": "relu|sigmoid|threshold",
    "pool": "pool|mean",
    "embedding": "embedding",
    "loss": "cross_entropy|nll_?loss|log_?softmax",
    "sgd": r"optimizer\.step|foreach|vector_norm",
    "add": "::add_?$",
    "bias": "::sum$",
}


def kind_of(event):
    """That of its outermost known caller. Autograd's wrappers also hold sums of gradients."""
    kind = "other"
    while event:
        if not event.name.startswith("autograd::engine"):
            found = (name for name, words in KINDS.items() if re.search(words, event.name.lower()))
            kind = next(found, kind)
        event = event.cpu_parent
    return kind


step = getattr(models_torch, sys.argv[1])(int(sys.argv[2]), 1e-7)
for _ in range(5):
    step()
with profile(activities=[ProfilerActivity.CPU]) as recorded:
    for _ in range(30):
        step()
times = collections.Counter()
for event in recorded.events():
    times[kind_of(event)] += event.self_cpu_time_total
print(json.dumps({kind: time / sum(times.values()) for kind, time in times.most_common()}))
