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


def stepper(model: Any, called: Any = None) -> Callable[[Any, Any], Any]:
    """A function that adds tokens to a cache and gives the last one's logits.

    `called` is the model as it is to be called, if that is compiled.
    """
    takes, called = inspect.signature(model.forward).parameters, model if called is None else called
    # Later versions of transformers have the first name.
    name = next((name for name in ("cache", "past_key_values") if name in takes), None)
    if name is None or "logits_to_keep" not in takes:
        raise Unsupported(f"{type(model).__name__} takes no cache, or no logits_to_keep")
    options = {"use_cache": True, "logits_to_keep": 1}
    return lambda tokens, cache: called(input_ids=tokens, **{name: cache}, **options).logits


class _Prefill(TorchRunner):
    def _traced(self) -> Any:
        raise Unsupported("TorchScript cannot trace a cache; try torch:compiled")

    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        model = self._program.module
        step = stepper(model, self._callable(freezing))
        self._route.append("a new DynamicCache")
        return lambda: step(self._tensors[0], DynamicCache(config=model.config))

    def outputs(self, result: Any) -> List[np.ndarray]:
        return [to_array(result)]


class _Decode(_Prefill):
    def _forward(self, freezing: bool = False) -> Callable[[], Any]:
        module, tokens = self._program.module, self._tensors[0]
        step = stepper(module, self._callable(freezing))
        self._token = tokens[:, -1:].clone()
        # A static cache is written in place. A dynamic one is copied whole for each token.
        if getattr(module, "_can_compile_fullgraph", False):
            self._cache = StaticCache(config=module.config, max_cache_len=tokens.shape[1])
        else:
            self._cache = DynamicCache(config=module.config)
        self._route.append(f"a {type(self._cache).__name__}")
        self._saved: List[Tuple[Any, Dict[str, Any], List[Tuple[Any, Any]]]] = []
        self.setup = self._put_cache_back
        return lambda: step(self._token, self._cache)

    def _off_the_clock(self) -> Any:
        return torch.inference_mode() if self._settings.execution == "eager" else torch.no_grad()

    def refill(self, inputs: Arrays) -> None:
        super().refill(inputs)
        tokens = self._tensors[0]
        with self._off_the_clock():
            self._token.copy_(tokens[:, -1:])
            self._cache.reset()
            stepper(self._program.module)(tokens[:, :-1], self._cache)
            self._saved = [
                (layer, dict(vars(layer)), [(t, t.clone()) for _, t in tensors_in(vars(layer))])
                for layer in self._cache.layers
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


RUNNERS = {"prefill": _Prefill, "decode": _Decode}
