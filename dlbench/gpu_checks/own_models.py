"""Whether a user's model that only a GPU can run is checked there, and CUDA graphs replay."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from dlbench.engine.workers.scratch import Scratch
from dlbench.gpu_checks.session import GpuSession, Outcome, judged
from dlbench.results.rows import Row

_MODEL = """import torch
from torch import nn
{before}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(256, 256)

    def forward(self, x):
        {forward}


def get_inputs():
    return [torch.randn(32, 256, device="cuda")]
"""
_TRITON = """import triton
import triton.language as tl


@triton.jit
def square(x, y, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + places)
    tl.store(y + places, values * values)
"""
_SQUARING = "x = self.layer(x); square[(32,)](x, y := torch.empty_like(x), BLOCK=256); return y"
_NARROWING = 'with torch.autocast("cuda", torch.float16): return self.layer(x)'
# Its graph holds no work, so each replay leaves the result of the last call before the capture.
_REMEMBERING = """if torch.cuda.is_current_stream_capturing(): return self.last
        self.last = self.layer(x); return self.last"""
_SIZES = '"vocab_size": 128, "num_hidden_layers": 2, "initializer_range": 0.2'
_SAVING = f"""import os, transformers as t
def benchmark(case):
    folder, sizes = os.path.dirname(__file__), {{{_SIZES}}}
    llama = t.LlamaConfig(hidden_size=64, intermediate_size=96, num_attention_heads=4, **sizes)
    t.LlamaForCausalLM(llama).save_pretrained(folder + "/llama")
    t5 = t.T5Config(vocab_size=128, d_model=64, d_ff=96, num_layers=2, decoder_start_token_id=0)
    t.T5ForConditionalGeneration(t5).save_pretrained(folder + "/t5")
    return lambda: 0
"""


def _measure(bench: GpuSession, forward: str, before: str = "", **options: object) -> Row:
    with contextlib.closing(Scratch()) as scratch:
        path = Path(scratch.path, "own.py")
        path.write_text(_MODEL.format(before=before, forward=forward))
        return bench.measure(f"macro {path}", [bench.torch()], **options)[0]


def _outcome(name: str, row: Row, is_as_expected: object = True) -> Outcome:
    if "No module named" in (row.reason or "") or "is not installed" in (row.reason or ""):
        return Outcome("skip", f"{name}: {row.reason}")
    facts = row.runtime and row.runtime.module
    found = row.reason or (facts and (facts.doubt or f"held to {facts.reference}"))
    return judged(row.verified and is_as_expected, f"{name}: {found}")


def references(bench: GpuSession) -> Iterator[Outcome]:
    yield _outcome("a Triton kernel", _measure(bench, _SQUARING, _TRITON))
    row = _measure(bench, _NARROWING)
    yield _outcome("CUDA's autocast", row, row.runtime and row.runtime.dtype == "float16")


def replays(bench: GpuSession) -> Iterator[Outcome]:
    replayed = {"execution": "cudagraph"}
    yield _outcome("a layer", _measure(bench, "return self.layer(x)", **replayed))
    row = _measure(bench, _REMEMBERING, **replayed)
    yield judged(row.status == "wrong-result", f"a frozen result: {row.reason or 'it passed'}")
    row = _measure(bench, "return self.layer(x) * x.max().item()", **replayed)
    yield judged(row.status == "unsupported", f"a wait for the host: {row.reason or 'it passed'}")
    with contextlib.closing(Scratch()) as scratch:
        Path(scratch.path, "saving.py").write_text(_SAVING)
        [saving] = bench.measure(f"micro {scratch.path}/saving.py", [bench.torch()])
        if not saving.timing:
            yield _outcome("a decoded token", saving)
            return
        for name in ("llama", "t5"):
            command, who = f"macro hf:{scratch.path}/{name}", [bench.torch()]
            [row] = bench.measure(command, who, mode="decode", sequence_length=16, **replayed)
            yield _outcome(f"a token of {name}", row)
