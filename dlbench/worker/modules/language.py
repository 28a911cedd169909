"""A Hugging Face language model that generates text. Its reference is one pass with no cache."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np
import torch
import transformers

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import Runner, RunSettings
from dlbench.frameworks.torch.generation import RUNNERS, stepper
from dlbench.frameworks.torch.program import Program, tensors_in
from dlbench.worker.modules.hub import HubLoader
from dlbench.worker.modules.loader import Exportable
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import InputBatches

_ATTENTION = "dlbench"
_OPSET = 23


class LanguageLoader(HubLoader):
    def _class(self) -> Any:
        return transformers.AutoModelForCausalLM

    def _program(self, module: Any, names: Sequence[str]) -> Program:
        arguments = {"input_ids": torch.empty(0), "logits_to_keep": 1}
        return Program(module, ((), arguments), self.state_path)

    def contestant(self, backend: Backend, settings: RunSettings, inputs: Arrays) -> Runner:
        return self.load_into(RUNNERS[self.job.phase], backend, settings, inputs)

    def samples(self, program: Program) -> InputBatches:
        return self._contexts((self.job.sequence_length or 1) + (self.job.phase == "decode"))

    def _contexts(self, length: int) -> InputBatches:
        """Texts follow one another until they fill the context, so that none is padded."""
        size = self.job.batch_size or 1
        tokenizer = self.tokenizer()
        if tokenizer is None:
            return self._random_tokens((size, length))
        source = self._texts(tokenizer, length, padded=False)

        def draw(number: int) -> Arrays:
            texts = source.batch(number, size)
            rows = tokenizer(texts, truncation=True, max_length=length)["input_ids"]
            return {"input_ids": np.array([np.resize(row, length) for row in rows], np.int64)}

        return InputBatches(draw, source.origin)

    def traffic(self, program: Program, inputs: Arrays) -> Optional[Traffic]:
        model, tokens = program.module.eval(), torch.from_numpy(inputs["input_ids"])
        layers = _filled_cache(model, tokens[:1]).layers
        tables = [
            module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)
        ]
        # A token reads one row of a table, unless that table also gives the logits.
        unread = sum(
            table.numel() for table in tables if table is not model.get_output_embeddings().weight
        )
        held = [tensor for layer in layers for _, tensor in tensors_in(vars(layer))]
        lengths = {
            layer.keys.shape[2] if getattr(layer, "keys", None) is not None else 0
            for layer in layers
        }
        return Traffic(
            weights=sum(parameter.numel() for parameter in model.parameters()) - unread,
            cache=len(tokens)
            * sum(tensor.numel() for tensor in held if tensor.is_floating_point()),
            sees_all=lengths == {tokens.shape[1]},
        )

    def exportables(self, inputs: Arrays, opset: Optional[int]) -> List[Exportable]:
        program = self.build()
        program.restore()
        tokens, model = torch.ones(2, 3, dtype=torch.int64), program.module.eval()
        layers = _filled_cache(model, torch.ones(2, 5, dtype=torch.int64)).layers
        past = [tensor.clone() for layer in layers for tensor in (layer.keys, layer.values)]
        free = {0: "batch", 1: "tokens"}
        options = {
            "input_names": ["input_ids", "position_ids", *(f"past.{n}" for n in range(len(past)))],
            "output_names": ["logits", *(f"present.{n}" for n in range(len(past)))],
            "dynamic_shapes": (free, free, [{0: "batch", 2: "past"}] * len(past)),
            "opset_version": _OPSET,
        }
        return [Exportable(_WithFlatCache(model), (tokens, tokens.clone(), past), options)]


def _filled_cache(model: Any, tokens: Any) -> Any:
    cache = transformers.DynamicCache(config=model.config)
    with torch.no_grad():
        stepper(model)(tokens, cache)
    return cache


class _WithFlatCache(torch.nn.Module):  # type: ignore[misc]
    """Makes each layer's attention one causal ONNX Attention that also extends its cache.

    A runtime can then put its own operator, with its own kind of cache, in that node's place.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.set_attn_implementation(_ATTENTION)

    def forward(self, tokens: Any, positions: Any, past: List[Any]) -> Tuple[Any, ...]:
        present: List[Any] = []
        logits = self.model(
            input_ids=tokens,
            position_ids=positions,
            use_cache=False,
            logits_to_keep=1,
            flat_cache=(past, present),
        ).logits
        if len(present) != len(past):
            raise Unsupported("its attention does not go through transformers' AttentionInterface")
        return (logits, *present)


def _attend(module: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> Tuple[Any, None]:
    extras = [options.get(name) for name in ("softcap", "s_aux", "position_bias")]
    if "flat_cache" not in options or any(extra is not None for extra in (mask, *extras)):
        raise Unsupported("its attention is more than a causal softmax")
    past, present = options["flat_cache"]
    factor = (options.get("scaling") or q.shape[-1] ** -0.5) * q.shape[-1] ** 0.5
    scaled = q if abs(factor - 1) < 1e-9 else q * factor
    layer_past = past[len(present) : len(present) + 2]
    y, keys, values, _ = torch.onnx.ops.attention(scaled, k, v, None, *layer_past, is_causal=True)
    present += [keys, values]
    return y.transpose(1, 2), None


transformers.AttentionInterface.register(_ATTENTION, _attend)
LOADER = LanguageLoader
