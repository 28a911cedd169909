"""The three sources of a model, as far as planning needs them. None of their code runs here."""

import abc
import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from dlbench.errors import InputError, OptionError, Unavailable
from dlbench.frameworks._onnx.inputs import (
    dimension_name,
    find_beside,
    find_tokenizer,
    option_for,
    param_name,
)
from dlbench.frameworks._onnx.meanings import meaning_of, parse_value
from dlbench.frameworks._onnx.outline import Port, read_outline
from dlbench.specs.module import LENGTH_VARIABLES, most_tokens
from dlbench.specs.options import Value, suggestion
from dlbench.workloads.module import hub
from dlbench.workloads.python_files import read_python, stem_of

USUAL_LENGTH = 128
_CAUSAL_HEADS = ("ForCausalLM", "LMHeadModel")

Sizes = dict[str, Value]  # `batch_size`, `sequence_length` and each --param, as far as given.


class ModelSource(abc.ABC):
    form: str
    name: str  # Of the benchmark.
    path: str
    digest: str

    @abc.abstractmethod
    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        """Fills in the default sizes. Raises OptionError.

        `own_inputs` is `arrays`, `texts`, `images` or `sounds`.
        """

    def assignments(self, sizes: Sizes) -> dict[str, Value]:
        return {k: v for k, v in sizes.items() if k not in ("batch_size", "sequence_length")}

    def for_generation(self, phase: str, given: Sizes) -> Sizes:
        """Fills in the default sizes, where the length is a context's."""
        raise OptionError(
            "mode", f"{phase} is for a language model, as in hf:distilbert/distilgpt2"
        )

    def fetch(self) -> None:  # noqa: B027
        """Downloads what a worker needs, if anything. Raises InputError."""

    def _require_known(self, given: Sizes, known: Collection[str], noun: str) -> None:
        for name in ModelSource.assignments(self, given).keys() - set(known):
            advice = suggestion(name, sorted(known)) if known else "it has none"
            raise OptionError("param", f"{self.name} has no {noun} {name}; {advice}")


def is_module_file(path: Path) -> bool:
    """A file with MODEL is written in `dlbench.layers`, and that kind reports a broken file."""
    try:
        names = read_python(path).names
    except InputError:
        return False
    return "MODEL" not in names and bool({"Model", "get_inputs"} & names)


def open_source(name: str) -> ModelSource:
    if name.startswith("hf:"):
        return HubModel(name.removeprefix("hf:"))
    return OnnxFile(Path(name)) if name.lower().endswith(".onnx") else ModuleFile(Path(name))


def digest_of(paths: Iterable[Path], parts: int = 256) -> str:
    """Digests files: a large one by its size and evenly spread parts, which new weights change."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(str(size).encode())
            for start in range(0, size, max(1 << 16, size // parts)):
                digest.update(os.pread(file.fileno(), 1 << 16, start))
    return digest.hexdigest()[:12]


class ModuleFile(ModelSource):
    form = "file"

    def __init__(self, path: Path) -> None:
        file = read_python(path)
        for needed, meaning in [
            ("Model", "Model, a torch.nn.Module"),
            ("get_inputs", "get_inputs()"),
        ]:
            if needed not in file.names:
                raise InputError(f"{path}: must also define {meaning}")
        self.name, self.path, self.digest = file.name, os.path.abspath(path), file.digest
        self._variables = file.variables
        self._length = next(
            (variable for variable in LENGTH_VARIABLES if variable in file.variables), None
        )

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, self._variables, "variable")
        if "sequence_length" in given and self._length is None:
            cause = f"{self.name} has no variable {' or '.join(LENGTH_VARIABLES)}"
            raise OptionError("sequence_length", f"{cause}; --param sets any other")
        if own_inputs not in (None, "arrays"):
            lacking = "tokenizer" if own_inputs == "texts" else "preprocessor"
            raise OptionError("inputs", f"a module file has no {lacking}, so give an .npz file")
        return given

    def assignments(self, sizes: Sizes) -> dict[str, Value]:
        named = {self._length if k == "sequence_length" else k: v for k, v in sizes.items()}
        return {name: value for name, value in named.items() if name and name in self._variables}


class OnnxFile(ModelSource):
    form = "onnx"

    def __init__(self, path: Path) -> None:
        try:
            self._outline = read_outline(str(path))
        except Unavailable as error:
            raise InputError(f"{path}: {error}") from None
        self.name, self.path = stem_of(path), os.path.abspath(path)
        self.digest = digest_of([path, *(path.parent / name for name in self._outline.files)])

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        free = {
            dimension_name(port, axis): option_for(port, axis)
            for port in self._outline.inputs
            for axis, size in enumerate(port.shape)
            if isinstance(size, str)
        }
        ports = {param_name(port): port for port in self._outline.inputs}
        self._require_known(given, [*free, *ports], "free dimension or input")
        for option in {"batch_size", "sequence_length"} & given.keys() - set(free.values()):
            if option in free:  # It came by --param, under a name that is also an option's.
                continue
            cause = f"that size is fixed in {self.name}, or it has none"
            raise OptionError(option, f"{cause}; export it again with a free dimension")
        for name, value in given.items():
            if name in ports:
                try:
                    parse_value(ports[name], str(value))
                except ValueError as error:
                    raise OptionError("param", str(error)) from None
            elif not (isinstance(value, int) and value >= 0):
                raise OptionError("param", f"{name} is a size, and {value} is not")
        unset = {name: option for name, option in free.items() if name not in given}
        if own_inputs in ("images", "sounds") and not find_beside(
            self.path, "preprocessor_config.json"
        ):
            raise OptionError(
                "inputs", f"{own_inputs} need a preprocessor_config.json beside {self.name}"
            )
        if own_inputs not in (None, "texts"):
            return {"batch_size": 1, **given} if "batch_size" in unset.values() else given
        self._require_inputs([port for name, port in ports.items() if name not in given])
        if lacking := [name for name, option in unset.items() if option is None]:
            options = " ".join(f"--param {name}=N" for name in lacking)
            raise InputError(f"{self.path}: it has free dimensions; add {options}")
        usual = {"batch_size": 1, **({} if own_inputs else {"sequence_length": USUAL_LENGTH})}
        return {**{name: size for name, size in usual.items() if name in unset.values()}, **given}

    def _require_inputs(self, ports: list[Port]) -> None:
        """Asks for the inputs that dlbench cannot make without guessing at the work."""
        arrays = "give every input in an .npz file, with --inputs"
        if shapeless := [port.name for port in ports if not port.has_rank and port.dtype]:
            raise InputError(f"{self.path}: it states no shape for {shapeless[0]}; {arrays}")
        has_tokenizer = find_tokenizer(self.path) is not None
        unknown = [
            port
            for port in ports
            if port.dtype and not (has_tokenizer and port.name == "input_ids")
            if meaning_of(self._outline, port) is None
        ]
        if unknown:
            names = ", ".join(port.name for port in unknown)
            options = " ".join(f"--param {param_name(port)}={_example(port)}" for port in unknown)
            is_data = any(len(port.shape) > 1 and port.shape[-1] != 1 for port in unknown)
            advice = arrays if is_data else f"add {options}, or {arrays}"
            raise InputError(f"{self.path}: {names} may set how much work a call does; {advice}")


def _example(port: Port) -> str:
    word = "true|false" if port.dtype == "bool" else "X" if "float" in port.dtype else "N"
    count = port.shape[-1] if port.shape else 1
    return f"'[{','.join([word] * count)}]'" if isinstance(count, int) and 1 < count < 9 else word


class HubModel(ModelSource):
    form = "hub"

    def __init__(self, name: str) -> None:
        folder = Path(os.path.expanduser(name))
        self._remote = not (name and os.path.isdir(folder))
        folder = hub.locate(name) if self._remote else folder.absolute()
        config = folder / "config.json"
        try:
            self._config = json.loads(config.read_bytes())
        except OSError as error:
            raise InputError(f"{config}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"{config}: it is damaged ({error}); download it again") from None
        if not (isinstance(self._config, dict) and "model_type" in self._config):
            cause = "it has no model_type, so it is no model of transformers"
            raise InputError(f"{config}: {cause}; load it in a module file")
        if isinstance(quantised := self._config.get("quantization_config"), dict):
            method = quantised.get("quant_method", "its own method")
            raise InputError(
                f"hf:{name} is quantised by {method}, so it has no float weights to check against; "
                "name the model that it was made from, with a contestant such as onnxruntime:int8"
            )
        if not self._remote:
            hub.require_weights(folder)
        files = [config, *sorted(folder.glob("*.safetensors")), *sorted(folder.glob("*.bin"))]
        files += sorted([*folder.glob(hub.MODULE_FILES), *folder.glob("modules.json")])
        self.name, self.path = name if self._remote else folder.resolve().name, str(folder)
        self.digest = folder.name[:12] if self._remote else digest_of(filter(Path.is_file, files))

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, (), "parameter")
        takes_text = "vocab_size" in self._config or "text_config" in self._config
        is_spoken = not self._config.keys().isdisjoint(["num_mel_bins", "conv_stride"])
        takes_text &= not is_spoken
        if not takes_text and ("sequence_length" in given or own_inputs == "texts"):
            option = "sequence_length" if "sequence_length" in given else "inputs"
            raise OptionError(option, f"{self.name} takes no text")
        if own_inputs in ("images", "sounds") and (
            takes_text or is_spoken != (own_inputs == "sounds")
        ):
            raise OptionError(
                "inputs", f"{self.name} takes no {own_inputs}" + " alone" * takes_text
            )
        if (most := self._most_tokens) and int(given.get("sequence_length", 0)) > most:
            raise OptionError("sequence_length", f"{self.name} takes at most {most} tokens")
        usual: Sizes = {"batch_size": 1}
        if takes_text and not own_inputs:
            usual["sequence_length"] = min(USUAL_LENGTH, most or USUAL_LENGTH)
        return {**usual, **given}

    @property
    def _most_tokens(self) -> int | None:
        return most_tokens(self._config)

    def for_generation(self, phase: str, given: Sizes) -> Sizes:
        sizes, heads = self.completed(given, None), self._config.get("architectures") or []
        is_multimodal = "text_config" in self._config and not self._config.get("is_encoder_decoder")
        causal = (*_CAUSAL_HEADS, *(["ForConditionalGeneration"] if is_multimodal else []))
        if "sequence_length" not in sizes or not any(head.endswith(causal) for head in heads):
            raise OptionError(
                "mode", f"{phase} is for a causal language model, and {self.name} is none"
            )
        if phase == "decode" and sizes["sequence_length"] == (most := self._most_tokens):
            if "sequence_length" not in given:
                return {**sizes, "sequence_length": int(sizes["sequence_length"]) - 1}
            cause = f"{self.name} takes {most} tokens with the new one"
            raise OptionError("sequence_length", f"{cause}, so give a context below that")
        return sizes

    def fetch(self) -> None:
        if self._remote:
            hub.download(self.name, Path(self.path))
            self._remote = False
