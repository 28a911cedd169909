"""A Hugging Face model, from a folder. Only transformers' own code runs."""

import contextlib
import functools
import glob
import json
import os
import shutil
import textwrap
from typing import Any, Dict, List, Optional, Sequence

os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")  # They are read on import.

import numpy as np
import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModel, PreTrainedModel

from dlbench.checking.quality import QualityMeasure
from dlbench.checking.reference import NamedOutput
from dlbench.errors import Unavailable, Unsupported
from dlbench.frameworks.backend import Arrays
from dlbench.frameworks.torch.program import Program
from dlbench.specs.module import ModuleJob, most_tokens
from dlbench.specs.tensors import volume
from dlbench.worker.modules import samples
from dlbench.worker.modules.media import Preprocessor, own_files, synthetic_speech
from dlbench.worker.modules.pooling import SentenceTransformer, read_recipe
from dlbench.worker.modules.samples import InputBatches
from dlbench.worker.modules.texts import TextSource, cut_to, own_texts, usual_length
from dlbench.worker.modules.torch_loader import TorchLoader
from dlbench.worker.seeds import seed_all

_USUAL_IMAGE_SIZE, _USUAL_MOST_TOKENS, _MOST_CAUSE = 224, 512, 200
_LOCAL = {"local_files_only": True, "trust_remote_code": False}
_SEQUENCES = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "input_values")
_SOUNDS = ("input_features", "input_values")
_FOR_TEXTS = """from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")


def prepare(texts, partners=None):
{changing}    options = {options!r}
    return dict(tokenizer(texts, partners, truncation=True, return_tensors="np", **options))"""


def _why_not_loaded(error: Exception, folder: str) -> str:
    cause = textwrap.shorten(str(error), _MOST_CAUSE)
    if isinstance(error, ImportError):
        return f"it needs another package: {cause}"
    kinds = ("SafetensorError", "UnpicklingError", "EOFError")
    if type(error).__name__ in kinds or "PytorchStreamReader" in cause:
        return f"a file of weights in {folder} is damaged ({cause}); download it again"
    return f"transformers cannot load it: {type(error).__name__}: {cause}"


class HubLoader(TorchLoader):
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
        self._recipe = None if job.training or job.phase else read_recipe(job.path)
        self._takes = ""  # The name of its main input, once it is built.

    def _class(self) -> Any:
        """The checkpoint's own, with its head."""
        if self._recipe:
            is_half = self._config.is_encoder_decoder or self._config.model_type.endswith("t5")
            return transformers.AutoModelForTextEncoding if is_half else AutoModel
        named = [getattr(transformers, name, None) for name in self._config.architectures or ()]
        known = [
            found
            for found in named
            if isinstance(found, type) and issubclass(found, PreTrainedModel)
        ]
        return known[0] if known else AutoModel

    def stored_weights(self) -> int:
        count = 0
        for path in glob.glob(os.path.join(glob.escape(self.job.path), "model*.safetensors")):
            with contextlib.suppress(SafetensorError), safe_open(path, "pt") as file:
                count += sum(volume(file.get_slice(key).get_shape()) for key in list(file.keys()))
        return count

    def build(self, names: Sequence[str] = (), dtype: str = "float32") -> Program:
        """In 16 bits, transformers keeps some layers and buffers in float32."""
        is_narrow = dtype in ("bfloat16", "float16") and not self.job.training
        module = self._load(getattr(torch, dtype) if is_narrow else torch.float32)
        program = self._program(module, names)
        program.has_own_dtypes, program.choices = is_narrow, self._attention_of(module)
        return program

    def _attention_of(self, module: Any) -> List[str]:
        """Reads back what its layers of attention will call."""
        layers = [part for part in module.modules() if type(part).__name__.endswith("Attention")]
        configs = [part.config for part in layers if hasattr(part, "config")]
        configs = configs or [module.config for _ in layers[:1]]
        found, asked = (
            sorted({str(own._attn_implementation) for own in configs}),
            self.job.attention,
        )
        if asked and found != [asked]:
            has = f"{' and '.join(found)} instead of {asked}" if found else "no"
            raise Unsupported(f"{type(module).__name__} has {has} attention")
        return [f"{' and '.join(found)} attention"] if found else []

    def _program(self, module: Any, names: Sequence[str]) -> Program:
        if self._recipe:
            module = SentenceTransformer(module, self._recipe, self.job.path, self._unpooled())
            self._missing = [f"encoder.{name}" for name in self._missing]
        self._takes = module.main_input_name
        return Program(module, ((), {name: torch.empty(0) for name in names}), self.state_path)

    def _unpooled(self) -> int:
        """Counts the tokens of a prompt that the pooling leaves out."""
        if not (self._recipe and self._recipe.prompt) or self._recipe.pools_prompt:
            return 0
        tokenizer = self.tokenizer()
        tokens = tokenizer(self._as_given([""])[0])["input_ids"]
        return len(tokens) - (tokens[-1] in tokenizer.all_special_ids)

    def _as_given(self, texts: List[str]) -> List[str]:
        """Changes texts as sentence-transformers does, before they meet the tokenizer."""
        recipe = self._recipe
        texts = [recipe.prompt + text for text in texts] if recipe else texts
        return [text.lower() for text in texts] if recipe and recipe.lowers_case else texts

    def quality_measure(self, outputs: Sequence[NamedOutput]) -> Optional[QualityMeasure]:
        """Where several labels may hold, or outputs are amounts, the largest decides nothing."""
        kind = getattr(self._config, "problem_type", None)
        is_usual = kind in (None, "single_label_classification") or self._config.num_labels == 1
        return super().quality_measure(outputs) if is_usual else None

    def length_axes(self, inputs: Arrays) -> Dict[str, Dict[int, str]]:
        axes = {name: {1: "length"} for name in inputs if name in _SEQUENCES}
        return {
            **axes,
            **{
                n: {1: "decoder_length"}
                for n in inputs
                if n.startswith("decoder_") and inputs[n].shape[1] > 1
            },
        }

    def save_preprocessing(self, folder: str) -> str:
        os.makedirs(folder)
        shutil.copy(os.path.join(self.job.path, "config.json"), folder)  # It names the classes.
        if self._takes != "input_ids":
            if not os.path.exists(os.path.join(self.job.path, "preprocessor_config.json")):
                return ""
            return Preprocessor(self.job.path, self._takes != "pixel_values").save(folder)
        tokenizer, length, recipe = self.tokenizer(), self.job.sequence_length, self._recipe
        if tokenizer is None:
            return ""
        tokenizer.model_max_length = self._most_of(tokenizer)
        tokenizer.save_pretrained(folder)
        text = f"({recipe.prompt!r} + text)" if recipe and recipe.prompt else "text"
        text += ".lower()" if recipe and recipe.lowers_case else ""
        changing = "" if text == "text" else f"    texts = [{text} for text in texts]\n"
        options = {"padding": "max_length", "max_length": length} if length else {"padding": True}
        return _FOR_TEXTS.format(changing=changing, options=options)

    def _load(self, dtype: Any) -> Any:
        torch.set_default_dtype(torch.float32)
        seed_all(self.job.seed)
        try:
            module, loading = self._class().from_pretrained(
                self.job.path,
                config=self._config,
                dtype=dtype,
                attn_implementation=self.job.attention or None,
                output_loading_info=True,
                **_LOCAL,
            )
        except MemoryError:
            raise
        except Exception as error:  # Each format of weights fails in its own way.
            if self.job.attention and isinstance(error, ValueError):
                cause = textwrap.shorten(str(error), _MOST_CAUSE)
                raise Unsupported(
                    f"it cannot have {self.job.attention} attention: {cause}"
                ) from None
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
        has_decoder = (
            self._config.is_encoder_decoder and takes != "pixel_values" and not self._recipe
        )
        needed = [takes, *(["decoder_input_ids"] if has_decoder else [])]
        if self.job.arrays:
            arrays = samples.own_arrays(self.job, size)
            if needed[1:] and "input_ids" not in needed and needed[1] not in arrays.draw(0):
                raise Unsupported(f"{os.path.basename(self.job.arrays)} also needs {needed[1]}")
            return arrays
        if self.job.files or takes in _SOUNDS:
            return self._media(type(program.module).__name__, size, has_decoder)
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
        if not has_decoder:
            return tokens

        def for_both(number: int) -> Arrays:
            inputs = tokens.draw(number)
            return {**inputs, "decoder_input_ids": inputs["input_ids"]}

        varying = {**tokens.varying, **({"decoder_input_ids": [1]} if tokens.varying else {})}
        return tokens._replace(draw=for_both, varying=varying)

    def _media(self, model: str, size: int, has_decoder: bool) -> InputBatches:
        job, is_spoken = self.job, self._takes != "pixel_values"
        if job.files and (self._takes == "input_ids" or job.has_sounds != is_spoken):
            raise Unsupported(
                f"a {model} takes no {'sounds' if job.has_sounds else 'images'} alone"
            )
        make = own_files if job.files else synthetic_speech
        files = make(job, Preprocessor(job.path, is_spoken), size)
        if not has_decoder:
            return files
        first = {"decoder_input_ids": np.full((size, 1), self._config.decoder_start_token_id)}
        return files._replace(draw=lambda number: {**files.draw(number), **first})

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

    def tokenizer(self) -> Any:
        job, files = self.job, os.listdir(self.job.path)
        if any(
            name.startswith(("tokenizer", "vocab.")) or name.endswith(".model") for name in files
        ):
            try:
                tokenizer = transformers.AutoTokenizer.from_pretrained(job.path, **_LOCAL)
            except (ImportError, ValueError, OSError, TypeError) as error:
                cause = textwrap.shorten(str(error), _MOST_CAUSE)
                raise Unavailable(f"transformers cannot load its tokenizer: {cause}") from None
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            return tokenizer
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

    def _most_of(self, tokenizer: Any) -> int:
        own = (self._recipe and self._recipe.most_tokens) or tokenizer.model_max_length
        return int(min(own, self._most_tokens or _USUAL_MOST_TOKENS))

    def _encode(
        self, tokenizer: Any, length: Optional[int], texts: List[str], partners: Optional[List[str]]
    ) -> Arrays:
        options = {
            "padding": "max_length" if length else True,
            "max_length": length or self._most_of(tokenizer),
        }
        encoded = tokenizer(self._as_given(texts), partners, truncation=True, **options)
        return {name: np.array(rows, np.int64) for name, rows in encoded.items()}

    def _tokens(self, size: int) -> InputBatches:
        job, tokenizer = self.job, self.tokenizer()
        if tokenizer is None:
            return self._random_tokens((size, job.sequence_length or 1))
        if job.second_texts and self._recipe:
            raise Unsupported("it embeds one text at a time; name one column with --column")
        most, length = self._most_of(tokenizer), job.sequence_length
        if not (length or job.may_vary):
            pairs = cut_to(job.texts, most), cut_to(job.second_texts, most) or None
            rows = tokenizer(*pairs, truncation=True, max_length=most)["input_ids"]
            length = usual_length(list(map(len, rows)), size + bool(job.second_texts))
        encode = functools.partial(self._encode, tokenizer, length)
        if not length or job.second_texts:
            return own_texts(job, size, most, encode)
        source = self._texts(tokenizer, length, padded=size > 1)
        return InputBatches(lambda number: encode(source.batch(number, size), None), source.origin)


LOADER = HubLoader
