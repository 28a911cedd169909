"""An encoder-decoder's prefill and decode in PyTorch, on the caches of transformers."""

from typing import Any, Callable

from transformers import DynamicCache, EncoderDecoderCache, StaticCache, StaticLayer
from transformers.modeling_outputs import BaseModelOutput

from dlbench.frameworks.torch import generation


def empty_cache() -> Any:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def stepper(model: Any, called: Any = None) -> Callable[[Any, Any, Any], Any]:
    """Gives a function of tokens, a cache and the encoder's output, which gives logits."""
    name, called = generation.cache_argument(model), model if called is None else called

    def step(tokens: Any, cache: Any, encoded: Any) -> Any:
        given = {"encoder_outputs": BaseModelOutput(encoded), name: cache}
        return called(decoder_input_ids=tokens, use_cache=True, **given).logits

    return step


class _Prefill(generation.Prefill):
    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        called, name = self._callable(freezing), generation.cache_argument(self._program.module)
        given = self._program.arrange(self._tensors)[1]
        self._route.append("the encoder, and a new DynamicCache")
        return lambda: called(**given, **{name: empty_cache()}, use_cache=True).logits


class _Decode(generation.Decode):
    _encoded: Any = None

    def _new_cache(self) -> Any:
        """So few tokens are quicker to copy than to mask, but a graph needs fixed addresses."""
        module = self._program.module
        if self._settings.execution == "eager" or not module._can_compile_fullgraph:
            return empty_cache()
        encoded, tokens, filled = self._encode(), self._tensors[-1], empty_cache()
        with self._off_the_clock():
            stepper(module)(tokens, filled, encoded)

        def static(length: int) -> Any:
            cache = StaticCache(module.config, length)  # For T5, it counts the encoder's layers.
            cache.layers = [StaticLayer(length) for _ in filled.self_attention_cache.layers]
            return cache

        return EncoderDecoderCache(static(tokens.shape[1]), static(encoded.shape[1]))

    def _growing(self) -> Any:
        return self._cache.self_attention_cache

    def _encode(self) -> Any:
        with self._off_the_clock():
            return self._program.module.get_encoder()(self._tensors[0])[0]

    def _stepper(self, called: Any) -> Callable[[Any, Any], Any]:
        step = stepper(self._program.module, called)
        return lambda tokens, cache: step(tokens, cache, self._encoded)

    def _fill(self, context: Any) -> None:
        encoded = self._encode()
        self._encoded = encoded if self._encoded is None else self._encoded.copy_(encoded)
        super()._fill(context)


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
