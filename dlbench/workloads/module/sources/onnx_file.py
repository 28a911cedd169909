"""An ONNX file."""

import os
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
from dlbench.workloads.module.sources.source import USUAL_LENGTH, ModelSource, Sizes, digest_of
from dlbench.workloads.python_files import stem_of


class OnnxFile(ModelSource):
    form, frameworks = "onnx", ()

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
