"""The cudagraph mode, on a double that records PyTorch's operators and runs them again in place."""

import contextlib
from types import SimpleNamespace

import pytest

from dlbench.errors import Unsupported
from dlbench.frameworks.runner import RunSettings
from dlbench.specs.module import DECODER_TOKENS, Traits
from tests.frameworks.onnx_files import normal, require

pytestmark = pytest.mark.xdist_group("onnx")
BACKEND = SimpleNamespace(setup=SimpleNamespace(device="cpu", gpu=None), wait=None)


@pytest.fixture
def torch(monkeypatch):
    require("torch")
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    class Graph(TorchDispatchMode):
        """As on a GPU, what Python decided during the capture is frozen."""

        def __init__(self):
            super().__init__()
            self.calls = []

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten._local_scalar_dense.default:
                raise RuntimeError("operation not permitted when stream is capturing")
            self.calls.append((function, args, kwargs or {}, function(*args, **(kwargs or {}))))
            return self.calls[-1][-1]

        @torch.no_grad()
        def replay(self):
            for function, args, kwargs, result in self.calls:
                new = function(*args, **kwargs)
                for held, value in zip(tree_leaves(result), tree_leaves(new), strict=True):
                    if torch.is_tensor(held) and held.data_ptr() != value.data_ptr():
                        held.copy_(value)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream: graph)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    stream = type("Stream", (), {"wait_stream": lambda self, other: None})
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, stream)
    return torch


def outputs_on(runner, inputs):
    runner.refill(inputs)
    runner.run()
    if runner.setup:
        runner.setup()
    return runner.outputs(runner.run())[0]


def replaying(torch, forward, **traits):
    from dlbench.frameworks.torch.program import Program
    from dlbench.frameworks.torch.runner import TorchRunner

    module = torch.nn.Identity()
    module.forward = forward
    settings = RunSettings(execution="cudagraph", traits=Traits(**traits))
    program = Program(module, ((torch.empty(3),), {}), "")
    return TorchRunner(BACKEND, program, settings, {"x": normal(3)})


def test_a_replay_reads_new_inputs_and_runs_no_python(torch):
    calls = []
    runner = replaying(torch, lambda x: (calls.append(1), x.add_(1) * 2)[1], changes_inputs=True)
    for x in (normal(3), 5 + normal(3)):
        assert outputs_on(runner, {"x": x}) == pytest.approx(2 * (x + 1))
    assert len(calls) == 4
    assert runner.facts().execution == "cudagraph"


def test_a_wait_for_the_host_is_unsupported(torch):
    with pytest.raises(Unsupported, match="cannot capture it: operation not permitted"):
        replaying(torch, lambda x: x * x.max().item()).run()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_replayed_token_is_that_of_a_pass_with_no_cache(torch, kind, monkeypatch):
    import transformers as t

    from dlbench.frameworks.torch import encoder_decoder, generation
    from dlbench.frameworks.torch.program import Program

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    if kind == "t5":
        model = t.T5ForConditionalGeneration(t.T5Config(**sizes, d_kv=8, d_ff=24))
        names, runners = ["input_ids", DECODER_TOKENS], encoder_decoder.RUNNERS
    else:
        model = t.LlamaForCausalLM(
            t.LlamaConfig(**sizes, intermediate_size=24, initializer_range=0.2)
        )
        names, runners = ["input_ids"], generation.RUNNERS
    draws = [{name: torch.randint(50, (2, 5)) for name in names} for _ in range(2)]
    arrays = [{name: tensor.numpy() for name, tensor in draw.items()} for draw in draws]
    settings = RunSettings(execution="cudagraph")
    runner = runners["decode"](BACKEND, Program(model, ((), draws[0]), ""), settings, arrays[0])
    for draw, inputs in zip(draws, arrays, strict=True):
        right = model(**draw, use_cache=False).logits[:, -1:].detach().numpy()
        assert outputs_on(runner, inputs) == pytest.approx(right, abs=1e-4)


def test_it_is_refused_where_it_cannot_be(dlbench):
    assert "your own models" in dlbench.refusal("micro", "gemm", "--framework=numpy:cudagraph")
    require("torch")
    (dlbench.folder / "own.py").write_text("def Model(): ...\ndef get_inputs(): ...\n")
    [row] = dlbench.rows_of("macro", "own.py", "--framework=torch:cudagraph", status=2)
    assert (row["status"], "needs a GPU" in row["reason"]) == ("unsupported", True)
