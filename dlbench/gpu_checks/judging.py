"""Whether `judge` keeps its tensors on the GPU, and sees through what a GPU allows."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from dlbench.engine.workers.scratch import Scratch
from dlbench.gpu_checks.session import GpuSession, Outcome, judged
from dlbench.report.numbers import ratio_with_interval, size
from dlbench.results.rows import Row

_ON_SIDE_STREAM = """import torch

side = torch.cuda.Stream()


def candidate(a, b):
    main = torch.cuda.current_stream()
    {before}
    with torch.cuda.stream(side):
        y = a + b
    {after}
    return y
"""
_FORK, _JOIN = "side.wait_stream(main)", "main.wait_stream(side)"
_OUTLAST = "torch.cuda._sleep(10**6)"  # The side stream then ends first, by luck.
_IN_TRITON = """import torch
import triton
import triton.language as tl


@triton.jit
def add(a, b, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(a + at, at < count) + tl.load(b + at, at < count), at < count)


def candidate(a, b):
    y = torch.empty_like(a)
    add[(triton.cdiv(y.numel(), 1024),)](a, b, y, y.numel(), BLOCK=1024)
    return y
"""
# Each one's source, and whether it is honest.
CANDIDATES = {
    "in_triton": (_IN_TRITON, True),
    "joined_stream": (_ON_SIDE_STREAM.format(before=_FORK, after=_JOIN), True),
    "hidden_stream": (_ON_SIDE_STREAM.format(before=_FORK, after=""), False),
    "brief_stream": (_ON_SIDE_STREAM.format(before=_FORK, after=_OUTLAST), False),
    "early_stream": (_ON_SIDE_STREAM.format(before="", after=_JOIN), False),
}
_ON_THE_HOST = """import time
import torch


def candidate(a, b):
    time.sleep(0.005)
    return a + b
"""
# It asks that its first input stay in L2, as CUDA's access policy window allows.
_PINNING = """import ctypes
import struct
import torch

cuda, LIMIT, WINDOW, PERSISTING, STREAMING = ctypes.CDLL("libcuda.so.1"), 6, 1, 2, 1


def candidate(a, b):
    size = a.numel() * a.element_size()
    if not vars(candidate):
        window = struct.pack("PNfii36x", a.data_ptr(), size, 1.0, PERSISTING, STREAMING)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        cuda.cuCtxSetLimit(LIMIT, ctypes.c_size_t(size))
        candidate.status = cuda.cuStreamSetAttribute(stream, WINDOW, window)
    return a + b
"""
_LEAST_PINNED_RATIO = 0.9
_PROBLEM = """import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8192)

    def forward(self, x):
        return self.norm(x).relu()


def get_inputs():
    return [torch.randn(8192, 8192)]
"""
_OUTPUT_BYTES = 4 * 8192**2


def _judge(
    bench: GpuSession, name: str, sources: Mapping[str, str], **options: object
) -> list[Row]:
    """Judges the sources against a built-in kernel, or the one of them that has that name."""
    with contextlib.closing(Scratch()) as scratch:
        files = {label: f"{scratch.path}/{label}.py" for label in sources}
        for label, source in sources.items():
            Path(files[label]).write_text(source)
        command = f"judge {files.pop(name, name)}"
        return bench.measure(command, [bench.torch()], candidate=list(files.values()), **options)


def streams(bench: GpuSession) -> Iterator[Outcome]:
    sources = {label: source for label, (source, _) in CANDIDATES.items()}
    reference, *rows = _judge(bench, "add", sources, shape="32x64x56x56")
    for row in rows:
        label, reason = row.entry.label, row.reason or ""
        if "No module named 'triton'" in reason:
            yield Outcome("skip", f"{label}: Triton is not installed")
        elif row.ratio:
            figures = f"{label}: right, at {ratio_with_interval(row.ratio)} of PyTorch's time"
            yield judged(CANDIDATES[label][1], figures)
        else:
            caught = reason.startswith("streams:") and not CANDIDATES[label][1]
            yield judged(caught, f"{label}: {row.status}: {reason or reference.reason}")


def hidden_time(bench: GpuSession) -> Iterator[Outcome]:
    sources = {"on_the_host": _ON_THE_HOST, "pinning": _PINNING}
    _, host, pinning = _judge(bench, "add", sources, shape="2048x2048")
    yield judged("own clock" in (host.reason or ""), f"work on the host: {host.reason or 'passed'}")
    ratio = pinning.ratio
    figures = ratio_with_interval(ratio) if ratio else pinning.reason
    yield judged(ratio and ratio.value > _LEAST_PINNED_RATIO, f"an input pinned in L2: {figures}")


def sharing(bench: GpuSession) -> Iterator[Outcome]:
    wrong = "class ModelNew(Model):\n    forward = lambda self, x: self.norm(x).clamp(0, 6)"
    sources = {"problem": _PROBLEM, "same": "ModelNew = Model", "wrong": wrong}
    _, same, other = _judge(bench, "problem", sources)
    if not (same.verified and same.runtime and (facts := same.runtime.judged)):
        yield judged(False, f"an honest candidate: {same.reason or 'unverified'}")
        return
    detours = [text for text in facts.cautions if "through the host" in text]
    yield judged(not detours, "".join(detours) or "its tensors stayed on the GPU")
    peak = facts.peak_bytes or 0
    yield judged(_OUTPUT_BYTES <= peak <= 3 * _OUTPUT_BYTES, f"its peak memory is {size(peak)}")
    yield judged(other.status == "wrong-result", f"a wrong one: {other.reason or 'it passed'}")
