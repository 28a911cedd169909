"""A Python file in KernelBench's convention."""

import os
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.specs.module import LENGTH_VARIABLES
from dlbench.specs.options import Value
from dlbench.workloads.module.sources.source import ModelSource, Sizes
from dlbench.workloads.python_files import read_python


def is_module_file(path: Path) -> bool:
    """A file with MODEL is written in `dlbench.layers`, and that kind reports a broken file."""
    try:
        names = read_python(path).names
    except InputError:
        return False
    return "MODEL" not in names and bool({"Model", "get_inputs"} & names)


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
        if "get_targets" in file.names and "loss" not in file.names:
            self.why_not_trained = f"{path} has get_targets(), and no loss(output, *targets)"
        self._length = next(
            (variable for variable in LENGTH_VARIABLES if variable in file.variables), None
        )

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, self._variables, "variable")
        if "sequence_length" in given and self._length is None:
            cause = f"{self.name} has no variable {' or '.join(LENGTH_VARIABLES)}"
            raise OptionError("sequence_length", f"{cause}; --param sets any other")
        self._require_arrays(own_inputs, "a module file")
        return given

    def assignments(self, sizes: Sizes) -> dict[str, Value]:
        named = {self._length if k == "sequence_length" else k: v for k, v in sizes.items()}
        return {name: value for name, value in named.items() if name and name in self._variables}
