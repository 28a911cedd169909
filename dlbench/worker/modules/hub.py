"""A Hugging Face model, from a folder. Only transformers' own code runs."""

import glob
import json
import os
import textwrap
from typing import Any, Dict, List, Sequence

os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")  # They are read on import.

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModel, PreTrainedModel

from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import Program
from dlbench.specs.module import ModuleJob, most_tokens
from dlbench.worker.modules import samples
from dlbench.worker.modules.loader import ModelLoader
from dlbench.worker.modules.samples import InputBatches
from dlbench.worker.modules.texts import TextSource, cut_to, usual_length
from dlbench.worker.seeds import seed_all

_USUAL_IMAGE_SIZE, _USUAL_MOST_TOKENS, _MOST_CAUSE = 224, 512, 200
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


def _why_not_loaded(error: Exception, folder: str) -> str:
    cause = textwrap.shorten(str(error), _MOST_CAUSE)
    if isinstance(error, ImportError):
        return f"it needs another package: {cause}"
    kinds = ("SafetensorError", "UnpicklingError", "EOFError")
    if type(error).__name__ in kinds or "PytorchStreamReader" in cause:
        return f"a file of weights in {folder} is damaged ({cause}); download it again"
    return f"transformers cannot load it: {type(error).__name__}: {cause}"


class HubLoader(ModelLoader):
    def __init__(self, job: ModuleJob, folder: str) -> None:
        super().__init__(job, folder)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with open(os.path.join(job.path, "config.json"), "rb") as file:
            described = json.load(file)
        if described.get("model_type") not in transformers.CONFIG_MAPPING:
            raise Unsupported(
                f"transformers {transformers.__version__} has no {described.get('model_type')} "
                "model, and dlbench runs no code from a repository; upgrade transformers, or load "
                "the model in a module file"
            )
        self._config = AutoConfig.from_pretrained(job.path, **_LOCAL)
        self._config._attn_implementation = None  # A config can name a kernel on the hub.
        self._text = self._config.get_text_config()
        self._config.use_cache = self._text.use_cache = False
        ends = getattr(self._text, "eos_token_id", None)
        if getattr(self._text, "pad_token_id", None) is None and ends is not None:
            self._text.pad_token_id = ends[0] if isinstance(ends, list) else ends
        self._most_tokens = most_tokens(described)
        self._missing: List[str] = []

    def _class(self) -> Any:
        """The checkpoint's own, with its head."""
        named = [getattr(transformers, name, None) for name in self._config.architectures or ()]
        known = [
            found
            for found in named
            if isinstance(found, type) and issubclass(found, PreTrainedModel)
        ]
        return known[0] if known else AutoModel

    def build(self, names: Sequence[str] = ()) -> Program:
        return self._program(self._load(torch.float32), names)

    def build_for(self, names: Sequence[str], dtype: str) -> Program:
        """In 16 bits, transformers keeps some layers and buffers in float32."""
        if dtype not in ("bfloat16", "float16") or self.job.training:
            return self.build(names)
        program = self._program(self._load(getattr(torch, dtype)), names)
        program.has_own_dtypes = True
        return program

    def _program(self, module: Any, names: Sequence[str]) -> Program:
        return Program(module, ((), {name: torch.empty(0) for name in names}), self.state_path)

    def _load(self, dtype: Any) -> Any:
        torch.set_default_dtype(torch.float32)
        seed_all(self.job.seed)
        try:
            module, loading = self._class().from_pretrained(
                self.job.path,
                config=self._config,
                dtype=dtype,
                output_loading_info=True,
                **_LOCAL,
            )
        except MemoryError:
            raise
        except Exception as error:  # Each format of weights fails in its own way.
            raise Unavailable(_why_not_loaded(error, self.job.path)) from None
        self._missing, prefix = list(loading["missing_keys"]), f"{module.base_model_prefix}."
        heads = [key for key in self._missing if not key.startswith(prefix)]
        if module.base_model is module or self.job.phase or not any("weight" in k for k in heads):
            return module
        # The config names a head that the checkpoint lacks, as an embedding model's may.
        self._missing = [key[len(prefix) :] for key in self._missing if key not in heads]
        return module.base_model

    def drawn_state(self, program: Program) -> Dict[str, Any]:
        state = super().drawn_state(program)
        return state if self.job.training else {name: state[name] for name in self._missing}

    def samples(self, program: Program) -> InputBatches:
        size, takes = self.job.batch_size or 1, program.module.main_input_name
        has_decoder = self._config.is_encoder_decoder and takes != "pixel_values"
        needed = [takes, *(["decoder_input_ids"] if has_decoder else [])]
        if self.job.arrays:
            arrays = samples.own_arrays(self.job, size)
            if needed[1:] and "input_ids" not in needed and needed[1] not in arrays.draw(0):
                raise Unsupported(f"{os.path.basename(self.job.arrays)} also needs {needed[1]}")
            return arrays
        if takes == "pixel_values" and not self.job.texts:
            shape = (size, getattr(self._config, "num_channels", 3), *self._image_size())
            return InputBatches(
                lambda n: {takes: samples.images(samples.random_for(self.job, n), shape)},
                "synthetic images",
            )
        if takes != "input_ids" or hasattr(self._config, "vision_config"):
            raise Unsupported(
                f"dlbench cannot make the inputs of a {type(program.module).__name__}; "
                f"give them by name, as {' and '.join(needed)}, in an .npz file with --inputs"
            )
        tokens = self._tokens(size)
        if not self._config.is_encoder_decoder:
            return tokens

        def for_both(number: int) -> Arrays:
            inputs = tokens.draw(number)
            return {**inputs, "decoder_input_ids": inputs["input_ids"]}

        return tokens._replace(draw=for_both)

    def _image_size(self) -> Sequence[Any]:
        size = getattr(self._config, "image_size", None)
        for path in glob.glob(os.path.join(glob.escape(self.job.path), "preprocessor_config.json")):
            with open(path, "rb") as file:
                processing = json.load(file)
            size = processing.get("crop_size") or processing.get("size") or size
        if isinstance(size, dict):
            side = size.get("shortest_edge", _USUAL_IMAGE_SIZE)
            return size.get("height", side), size.get("width", side)
        return size if isinstance(size, (list, tuple)) else [size or _USUAL_IMAGE_SIZE] * 2

    def _tokenizer(self) -> Any:
        job, files = self.job, os.listdir(self.job.path)
        if any(
            name.startswith(("tokenizer", "vocab.")) or name.endswith(".model") for name in files
        ):
            try:
                return transformers.AutoTokenizer.from_pretrained(job.path, **_LOCAL)
            except (ImportError, ValueError, OSError, TypeError) as error:
                cause = textwrap.shorten(str(error), _MOST_CAUSE)
                raise Unavailable(f"transformers cannot load its tokenizer: {cause}") from None
        if job.texts:
            raise Unavailable(f"{job.path} has no tokenizer; give token ids in an .npz file")
        return None

    def _random_tokens(self, shape: Sequence[int]) -> InputBatches:
        job, count = self.job, self._text.vocab_size
        return InputBatches(
            lambda n: {"input_ids": samples.random_for(job, n).integers(count, size=shape)},
            "random tokens, for want of a tokenizer",
        )

    def _texts(self, tokenizer: Any, length: int, padded: bool) -> TextSource:
        def count(lines: List[str]) -> List[int]:
            options = {"add_special_tokens": False, "truncation": True, "max_length": 2 * length}
            return list(map(len, tokenizer(lines, **options)["input_ids"]))

        return TextSource(self.job, length, count, padded)

    def _tokens(self, size: int) -> InputBatches:
        job, tokenizer = self.job, self._tokenizer()
        if tokenizer is None:
            return self._random_tokens((size, job.sequence_length or 1))
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        most = min(tokenizer.model_max_length, self._most_tokens or _USUAL_MOST_TOKENS)
        length = job.sequence_length or 0
        if not length:
            rows = tokenizer(cut_to(job.texts, most), truncation=True, max_length=most)["input_ids"]
            length = usual_length(list(map(len, rows)), size)
        source = self._texts(tokenizer, length, padded=size > 1)

        def draw(number: int) -> Arrays:
            texts = source.batch(number, size)
            encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
            return {name: np.array(rows, np.int64) for name, rows in encoded.items()}

        return InputBatches(draw, source.origin)
