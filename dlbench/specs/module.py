"""A user's model, and the inputs that it gets in one case."""

from typing import Any, Mapping, NamedTuple, Optional, Sequence, Tuple

WIDE = ("float32", "float64")  # Any other dtype is of reduced precision.
LENGTH_VARIABLES = ("sequence_length", "seq_length", "seq_len")  # Of a module file.
PHASES = ("prefill", "decode")
DECODER_TOKENS = "decoder_input_ids"
# These number their positions from the padding token's id on, so they take fewer tokens.
_POSITIONS_AFTER_PADDING = ("roberta", "camembert", "mpnet", "longformer", "data2vec-text", "luke")

Varying = Mapping[str, Sequence[int]]  # The axes whose sizes differ between batches, by input.
Generation = Tuple[str, bool]  # The phase, if any, and whether the model has an encoder.


def text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives the part of a Hugging Face config that describes a multimodal model's text."""
    part = config.get("text_config")
    return part if isinstance(part, dict) else config


def most_tokens(config: Mapping[str, Any]) -> Optional[int]:
    text = text_config(config)
    most = text.get("max_position_embeddings") or text.get("n_positions")
    if not isinstance(most, int):
        return None
    is_offset = any(name in str(text.get("model_type")) for name in _POSITIONS_AFTER_PADDING)
    return most - (text.get("pad_token_id", 1) or 0) - 1 if is_offset else most


class ModuleJob(NamedTuple):
    form: str  # `file`, `hub`, `timm`, `pt2`, `keras` or `onnx`.
    path: str  # Of the file, or of a Hugging Face model's folder.
    batch_size: Optional[int] = None  # None leaves it to the file.
    sequence_length: Optional[int] = None  # None leaves it to the file, or to the longest text.
    # Python literals, by name: a file's variables, or a model's free dimensions and inputs.
    assignments: Tuple[Tuple[str, str], ...] = ()
    training: bool = False
    seed: int = 0
    arrays: str = ""  # The path of the user's own inputs.
    texts: Tuple[str, ...] = ()  # Or their own texts.
    phase: str = ""  # Of generating text: `prefill` or `decode`. The length is then the context's.
    second_texts: Tuple[str, ...] = ()  # With `texts`, they make pairs.
    files: Tuple[str, ...] = ()  # Or the paths of their own images, or sounds.
    may_vary: bool = False  # Their inputs keep their own lengths, from batch to batch.
    is_saved: bool = False  # Its files are to be deployed, and so keep free sizes.
    is_batched: bool = False  # Its calls are to take any number of inputs at once.
    has_encoder: bool = False  # It generates text from what an encoder has made of its input.
    attention: str = ""  # The implementation that transformers is asked for.

    @property
    def has_sounds(self) -> bool:
        return self.files[0].lower().endswith(".wav")

    @property
    def has_own_inputs(self) -> bool:
        return bool(self.arrays or self.texts or self.files)

    @property
    def generation(self) -> Generation:
        return self.phase, self.has_encoder

    def of_any_size(self) -> "ModuleJob":
        """Names what the cases of a model that generates text share, and so its export."""
        if self.has_encoder:
            return self._replace(assignments=(), phase=PHASES[0])
        if self.phase:
            return self._replace(batch_size=None, sequence_length=None, phase=PHASES[0])
        return self


class Traits(NamedTuple):
    """What the reference found out about a model, and a contestant must allow for."""

    channels_last: bool = False  # It has convolutions, and works in that memory format.
    changes_inputs: bool = False
    has_dropout: bool = False  # In training.
    varying: Varying = {}  # noqa: RUF012
    widest: str = "float64"  # Of the types that it runs in, and that there is room for.
