"""A user's model, and the inputs that it gets in one case."""

from typing import NamedTuple, Optional, Tuple

WIDE = ("float32", "float64")  # Any other dtype is of reduced precision.
PHASES = ("prefill", "decode")


class ModuleJob(NamedTuple):
    form: str  # `file`, `hub` or `onnx`.
    path: str  # Of the file, or of a Hugging Face model's folder.
    batch_size: Optional[int] = None  # None leaves it to the file.
    sequence_length: Optional[int] = None  # None leaves it to the file, or to the longest text.
    # Python literals, by name: a file's variables, or an ONNX file's free dimensions.
    assignments: Tuple[Tuple[str, str], ...] = ()
    training: bool = False
    seed: int = 0
    arrays: str = ""  # The path of the user's own inputs.
    texts: Tuple[str, ...] = ()  # Or their own texts.
    phase: str = ""  # Of generating text: `prefill` or `decode`. The length is then the context's.

    def of_any_size(self) -> "ModuleJob":
        """Names what a language model's cases share, since it is exported with free sizes."""
        return (
            self._replace(batch_size=None, sequence_length=None, phase=PHASES[0])
            if self.phase
            else self
        )


class Traits(NamedTuple):
    """What the reference found out about a model, and a contestant must allow for."""

    channels_last: bool = False  # It has convolutions, and works in that memory format.
    changes_inputs: bool = False
    has_dropout: bool = False  # In training.
