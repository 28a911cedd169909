"""A language model's prefill and decode in PyTorch, on the caches of transformers."""

import inspect
from typing import Any, Callable, Dict, List, Tuple

import numpy as np
import torch
from transformers import DynamicCache, StaticCache

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import tensors_in, to_array
from dlbench.frameworks.torch.runner import TorchRunner
from dlbench.specs.settings import REPLAYED


def cache_argument(model: Any) -> str:
    """Names the keyword that takes a cache. Later versions of transformers have the first."""
    takes = inspect.signature(model.forward).parameters
    for name in ("cache", "past_key_values"):
        if name in takes:
            return name
    raise Unsupported(f"{type(model).__name__} takes no cache")


def stepper(model: Any, called: Any = None) -> Callable[[Any, Any], Any]:
    """A function that adds tokens to a cache and gives the last one's logits.

    `called` is the model as it is to be called, if that is compiled.
    """
    name, called = cache_argument(model), model if called is None else called
    if "logits_to_keep" not in inspect.signature(model.forward).parameters:
        raise Unsupported(f"{type(model).__name__} takes no logits_to_keep")
    options = {"use_cache": True, "logits_to_keep": 1}
    return lambda tokens, cache: called(input_ids=tokens, **{name: cache}, **options).logits


class Prefill(TorchRunner):
    def _traced(self) -> Any:
        raise Unsupported("TorchScript cannot trace a cache; try torch:compiled")

    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        model = self._program.module
        step = stepper(model, self._callable(freezing))
        self._route.append("a new DynamicCache")
        return lambda: step(self._tensors[0], DynamicCache(config=model.config))

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [to_array(result)]


class Decode(Prefill):
    """Times the last token of its last input, on a cache that holds the others."""

    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        self._token, self._cache = self._tensors[-1][:, -1:].clone(), self._new_cache()
        kind = type(self._growing())
        if self._settings.execution == REPLAYED and kind is not StaticCache:
            raise Unsupported("a CUDA graph needs a StaticCache, and this model takes none")
        self._route.append(f"a {kind.__name__}")
        self._saved: List[Tuple[Any, Dict[str, Any], List[Tuple[Any, Any]]]] = []
        self.setup, step = self._put_cache_back, self._stepper(self._callable(freezing))
        return lambda: step(self._token, self._cache)

    def _new_cache(self) -> Any:
        """A static cache is written in place. A dynamic one is copied whole for each token."""
        module = self._program.module
        if getattr(module, "_can_compile_fullgraph", False):
            return StaticCache(config=module.config, max_cache_len=self._tensors[-1].shape[1])
        return DynamicCache(config=module.config)

    def _growing(self) -> Any:
        """Gives the part of the cache that a token is added to."""
        return self._cache

    def _stepper(self, called: Any) -> Callable[[Any, Any], Any]:
        return stepper(self._program.module, called)

    def _fill(self, context: Any) -> None:
        self._cache.reset()
        self._stepper(self._program.module)(context, self._cache)

    def _off_the_clock(self) -> Any:
        return torch.inference_mode() if self._settings.execution == "eager" else torch.no_grad()

    def refill(self, inputs: Arrays) -> None:
        super().refill(inputs)
        tokens = self._tensors[-1]
        with self._off_the_clock():
            self._token.copy_(tokens[:, -1:])
            self._fill(tokens[:, :-1])
            self._saved = [
                (layer, dict(vars(layer)), [(t, t.clone()) for _, t in tensors_in(vars(layer))])
                for layer in self._growing().layers
            ]

    def _put_cache_back(self) -> Tuple[()]:
        """Whatever its layers keep: they may append, overwrite, or slide a window."""
        with self._off_the_clock():
            for layer, attributes, tensors in self._saved:
                vars(layer).update(attributes)
                for tensor, values in tensors:
                    tensor.copy_(values)
        if self._wait:
            self._wait()
        return ()


RUNNERS = {"prefill": Prefill, "decode": Decode}
