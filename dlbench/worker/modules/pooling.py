"""Turns an encoder into a sentence-transformers model, as the files in its folder describe it."""

import json
import os
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

import torch
from torch import nn

from dlbench.errors import Unavailable, Unsupported

# In the order in which several are joined, by their older names in a config.
_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


class Recipe(NamedTuple):
    modes: Sequence[str]
    steps: Sequence[Dict[str, Any]]  # The entries of modules.json that follow the pooling.
    most_tokens: Optional[int]
    lowers_case: bool
    prompt: str
    pools_prompt: bool
    width: Optional[int]  # To which the embedding is cut.


def _read(folder: str, *names: str, is_needed: bool = False) -> Any:
    path = os.path.join(folder, *names)
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (OSError, ValueError) as error:
        if isinstance(error, FileNotFoundError) and not is_needed:
            return {}
        raise Unavailable(f"{path} is missing or damaged; download the model again") from None


def _kind(entry: Dict[str, Any]) -> str:
    return str(entry.get("type")).rpartition(".")[2]


def read_recipe(folder: str) -> Optional[Recipe]:
    """Gives None for a model that pools no sentence."""
    modules = list(_read(folder, "modules.json"))
    if [_kind(entry) for entry in modules[:2]] != ["Transformer", "Pooling"]:
        return None
    pooling = _read(folder, modules[1]["path"], "config.json", is_needed=True)
    flagged = [mode for flag, mode in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")]
    modes = pooling.get("pooling_mode") or flagged or "mean"
    encoder = _read(folder, "sentence_bert_config.json")
    whole = _read(folder, "config_sentence_transformers.json")
    return Recipe(
        [modes] if isinstance(modes, str) else modes,
        modules[2:],
        encoder.get("max_seq_length"),
        bool(encoder.get("do_lower_case")),
        (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        pooling.get("include_prompt", True),
        whole.get("truncate_dim"),
    )


def _pooled(mode: str, tokens: Any, mask: Any, real: Any) -> Any:
    """`mask` has the tokens that count, and `real` those that are no padding."""
    if mode == "max":
        return tokens.masked_fill(mask[..., None] == 0, float("-inf")).amax(1)
    if mode in ("cls", "lasttoken"):
        counted = mask.cumsum(1)
        weights = mask * (counted == (1 if mode == "cls" else counted[:, -1:]))
    elif mode in ("mean", "mean_sqrt_len_tokens", "weightedmean"):
        weights = mask * real.cumsum(1) if mode == "weightedmean" else mask
    else:
        raise Unsupported(f"dlbench does not know the pooling {mode!r}; load it in a module file")
    wide = torch.promote_types(tokens.dtype, torch.float32)
    weights = weights[..., None].to(wide)
    total = weights.sum(1).clamp(min=1e-9)
    pooled = (tokens * weights).sum(1) / (total.sqrt() if "sqrt" in mode else total)
    return pooled.to(tokens.dtype)


class _Normalize(nn.Module):  # type: ignore[misc]
    def forward(self, embedding: Any) -> Any:
        return nn.functional.normalize(embedding, dim=1)


def _weights(folder: str) -> Dict[str, Any]:
    from safetensors.torch import load_file

    safe, pickled = (os.path.join(folder, n) for n in ("model.safetensors", "pytorch_model.bin"))
    if not any(map(os.path.exists, (safe, pickled))):
        raise Unavailable(f"{safe} is missing; download the model again")
    state = (
        load_file(safe) if os.path.exists(safe) else torch.load(pickled, "cpu", weights_only=True)
    )
    return {name.rpartition(".")[2]: values for name, values in state.items()}


def _step(folder: str, entry: Dict[str, Any]) -> Any:
    kind, own = _kind(entry), os.path.join(folder, entry["path"])
    if kind in ("Normalize", "Dropout"):
        return _Normalize() if kind == "Normalize" else nn.Identity()
    config = _read(own, "config.json", is_needed=kind in ("Dense", "LayerNorm"))
    name = config.get("activation_function", "torch.nn.Tanh")
    activation: Optional[Callable[[], Any]] = getattr(nn, name.rpartition(".")[2], None)
    is_plain = config.get("module_input_name", "sentence_embedding") == "sentence_embedding"
    is_plain &= name.startswith("torch.") and not config.get("use_residual")
    if kind == "LayerNorm":
        layers = [nn.LayerNorm(config["dimension"])]
    elif kind == "Dense" and activation and is_plain:
        sizes = config["in_features"], config["out_features"]
        layers = [nn.Linear(*sizes, config.get("bias", True)), activation()]
    else:
        raise Unsupported(f"dlbench cannot build its {kind} module; load it in a module file")
    layers[0].load_state_dict(_weights(own))
    return nn.Sequential(*layers)


class SentenceTransformer(nn.Module):  # type: ignore[misc]
    main_input_name = "input_ids"

    def __init__(self, encoder: Any, recipe: Recipe, folder: str, prompt_tokens: int) -> None:
        super().__init__()
        self.encoder, self._recipe, self._unpooled = encoder, recipe, prompt_tokens
        steps: List[Any] = [_step(folder, entry) for entry in recipe.steps]
        self.steps = nn.Sequential(*steps).to(encoder.dtype)

    def forward(self, input_ids: Any, attention_mask: Any = None, **others: Any) -> Dict[str, Any]:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **others)[0]
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        mask = real * (real.cumsum(1) > self._unpooled) if self._unpooled else real
        pooled = [_pooled(mode, tokens, mask, real) for mode in self._recipe.modes]
        embedding = self.steps(torch.cat(pooled, 1) if pooled[1:] else pooled[0])
        width = self._recipe.width
        return {"sentence_embedding": embedding[:, :width] if width else embedding}
