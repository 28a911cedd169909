"""An encoder-decoder that generates text. Its reference is one pass with no cache."""

from typing import Any, List, Optional, Sequence, Set, Tuple

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq

from dlbench.errors import Unsupported
from dlbench.frameworks._onnx.encoder_decoder import ENCODER
from dlbench.frameworks.backend import Arrays, Backend
from dlbench.frameworks.runner import Runner, RunSettings
from dlbench.frameworks.torch.encoder_decoder import RUNNERS, empty_cache, stepper
from dlbench.frameworks.torch.program import Program
from dlbench.frameworks.torch.runner import TorchRunner
from dlbench.specs.module import DECODER_TOKENS
from dlbench.worker.modules.hub import HubLoader
from dlbench.worker.modules.language import LanguageLoader
from dlbench.worker.modules.loader import Exportable
from dlbench.worker.modules.outputs import Traffic
from dlbench.worker.modules.samples import InputBatches

_EXAMPLE_PAST = 3  # The exporter would take a smaller size for fixed.


class _OnePass(TorchRunner):
    def named_outputs(self, result: Any) -> Arrays:
        return super().named_outputs({"logits": result.logits[:, -1:]})


class EncoderDecoderLoader(LanguageLoader):
    def _class(self) -> Any:
        is_spoken = type(self._config) in AutoModelForSpeechSeq2Seq._model_mapping
        return AutoModelForSpeechSeq2Seq if is_spoken else AutoModelForSeq2SeqLM

    def _program(self, module: Any, names: Sequence[str]) -> Program:
        return HubLoader._program(self, module, names)

    def runner(
        self, backend: Backend, settings: RunSettings, inputs: Arrays, nudged: bool = False
    ) -> TorchRunner:
        return self.load_into(_OnePass, backend, settings, inputs)

    def contestant(self, backend: Backend, settings: RunSettings, inputs: Arrays) -> Runner:
        return self.load_into(RUNNERS[self.job.phase], backend, settings, inputs)

    def samples(self, program: Program) -> InputBatches:
        """The decoder gets its first token and, for decode, `output_length` tokens of text."""
        job, model, size, takes = self.job, program.module, self.job.batch_size or 1, self._takes
        if takes == "input_ids":
            sources = self._contexts(job.sequence_length or 1)
        else:
            sources = self._media(type(model).__name__, size, has_decoder=False)
        length = int(dict(job.assignments).get("output_length", 0))
        texts = self._contexts(length + 2)  # The first and the last may be special tokens.
        configs = (model.generation_config, model.config)
        starts = [getattr(config, "decoder_start_token_id", None) for config in configs]
        start = next((token for token in starts if token is not None), None)
        if start is None:
            raise Unsupported("its config has no decoder_start_token_id")

        def draw(number: int) -> Arrays:
            tokens = [np.full((size, 1), start), texts.draw(number)["input_ids"][:, 1:-1]]
            return {takes: sources.draw(number)[takes], DECODER_TOKENS: np.concatenate(tokens, 1)}

        return sources._replace(draw=draw)

    def traffic(self, program: Program, inputs: Arrays) -> Optional[Traffic]:
        model, (source, tokens) = program.module.eval(), map(torch.from_numpy, inputs.values())
        source = source[:1].to(model.dtype) if source.is_floating_point() else source[:1]
        encoded, cache = _filled(model, source, tokens[:1])
        held = _flat(cache.self_attention_cache) + _flat(cache.cross_attention_cache)
        called = _noting_weights(model)
        with torch.no_grad():
            stepper(model)(tokens[:1, :1], cache, encoded)
        return Traffic(
            sum(map(torch.numel, called)), len(tokens) * sum(map(torch.numel, held)), True
        )

    def exportables(self, inputs: Arrays, opset: Optional[int]) -> List[Exportable]:
        program = self.build()
        program.restore()
        model, (source, tokens) = program.module.eval(), map(torch.from_numpy, inputs.values())
        token = tokens[:, :1].clone()
        encoded, cache = _filled(model, source, token.repeat(1, _EXAMPLE_PAST))
        cross, past = _flat(cache.cross_attention_cache), _flat(cache.self_attention_cache)
        if any(a.shape[1::2] != b.shape[1::2] for a, b in zip(cross, past)):
            raise Unsupported("its two kinds of attention have different heads")
        numbers = range(len(past))
        between = ["encoded", *(f"cross.{n}" for n in numbers)]
        encoding = {"input_names": [self._takes], "output_names": between, "opset_version": opset}
        decoding = {
            "input_names": [DECODER_TOKENS, *between, *(f"past.{n}" for n in numbers)],
            "output_names": ["logits", *(f"present.{n}" for n in numbers)],
            "dynamic_shapes": (None, None, [None] * len(cross), [{2: "past"}] * len(past)),
            "opset_version": opset,
        }
        return [
            Exportable(_Encoder(model, token), (source,), encoding, ENCODER),
            Exportable(_Decoder(model), (token, encoded, cross, past), decoding),
        ]


def _noting_weights(model: Any) -> Set[Any]:
    """Gives a set that each layer adds its weights to as it is called, unless it is a table."""
    called: Set[Any] = set()
    for part in (part for part in model.modules() if not isinstance(part, torch.nn.Embedding)):
        part.register_forward_pre_hook(lambda own, _: called.update(own.parameters(False)))
    return called


def _filled(model: Any, source: Any, tokens: Any) -> Tuple[Any, Any]:
    with torch.no_grad():
        encoded, cache = model.get_encoder()(source)[0], empty_cache()
        stepper(model)(tokens, cache, encoded)
    return encoded, cache


def _flat(cache: Any) -> List[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    """Runs the decoder for the keys and values that it makes. The export drops the rest of that."""

    def __init__(self, model: Any, token: Any) -> None:
        super().__init__()
        self.model, self.token = model, token

    def forward(self, source: Any) -> Tuple[Any, ...]:
        encoded, cache = _filled(self.model, source, self.token)
        return (encoded, *_flat(cache.cross_attention_cache))


class _Decoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Any, encoded: Any, cross: List[Any], past: List[Any]) -> Any:
        cache = empty_cache()
        for part, held in [
            (cache.self_attention_cache, past),
            (cache.cross_attention_cache, cross),
        ]:
            for number, pair in enumerate(zip(held[::2], held[1::2])):
                part.update(*pair, number)
                part.layers[number].keys, part.layers[number].values = pair  # And not a copy.
                cache.is_updated[number] = True
        logits = stepper(self.model)(token, cache, encoded)
        return (logits, *_flat(cache.self_attention_cache))


LOADER = EncoderDecoderLoader
