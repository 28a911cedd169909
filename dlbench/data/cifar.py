"""CIFAR-10, in its binary and its Python form."""

import functools
import io
import pickle
import pickletools
from typing import Any

import numpy as np

from dlbench.data.dataset import DataSet, Split, fit
from dlbench.data.files import File, Folder
from dlbench.errors import InputError
from dlbench.specs.network import Network

PATTERN = r"(data_batch_\d+|test_batch)(\.bin)?"
IMAGE = (3, 32, 32)
_PIXELS = 3072
_BATCHES = 5


class _Stated:
    """Stands in for an array or a dtype, and only keeps what the pickle says of it."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Refused(pickle.UnpicklingError):
    pass


class _DataOnly(pickle.Unpickler):
    """Unpickles data alone: no name in the file is ever imported or called."""

    def __init__(self, content: bytes) -> None:
        # The unpickler allocates whatever a length or an index says, before it reads on.
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise ValueError("an index is larger than the file")
        super().__init__(io.BytesIO(content), encoding="bytes")
        # Cached, since a few bytes can ask for another copy of a long text.
        self._encode = functools.cache(lambda text, encoding: text.encode("latin-1"))

    def find_class(self, module: str, name: str) -> Any:
        arrays = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.split(".")[0] == "numpy" and name in arrays:
            return _Stated
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return self._encode
        raise _Refused(f"it asks to run {module}.{name}, and CIFAR-10 holds only arrays and lists")


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, _Stated):
        return np.array([int(item) for item in value])
    if value.state is None:
        raw, dtype, shape, order = value.arguments
        fortran = order == "F"
    else:
        _, shape, dtype, fortran, raw = value.state
    code = dtype.arguments[0]
    code = code.decode() if isinstance(code, bytes) else code
    if code not in ("u1", "i4", "i8"):
        raise ValueError(f"an array has the type {code}")
    return np.frombuffer(raw, code).reshape(shape, order="F" if fortran else "C")


def parse_python(file: File) -> Split:
    content = file.read()
    try:
        loaded = _DataOnly(content).load()
        batch = {key.decode() if isinstance(key, bytes) else key: loaded[key] for key in loaded}
        return _array(batch["data"]).reshape(-1, *IMAGE), _array(batch["labels"]).reshape(-1)
    except _Refused as error:
        raise InputError(f"{file.path}: refused: {error}") from None
    except MemoryError:
        raise
    except Exception:  # A damaged pickle can raise almost anything.
        raise InputError(f"{file.path}: is cut short, or is not a batch of CIFAR-10") from None


def parse_binary(file: File) -> Split:
    content = file.read()
    if not content or len(content) % (1 + _PIXELS):
        records = f"{len(content):,} bytes are not a whole number of {1 + _PIXELS:,}-byte records"
        raise InputError(f"{file.path}: is cut short, or is not CIFAR-10: {records}")
    table = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
    if (wrong := np.flatnonzero(table[:, 0] > 9)).size:
        raise InputError(f"{file.path}: record {wrong[0] + 1} has the label {table[wrong[0], 0]}")
    return table[:, 1:].reshape(-1, *IMAGE), table[:, 0]


def read(folder: Folder, network: Network, notes: list[str]) -> DataSet:
    binary = bool(folder.first(r"data_batch_\d+\.bin"))
    suffix, parse = (".bin", parse_binary) if binary else ("", parse_python)
    files, test = folder.matching(r"data_batch_\d+" + suffix), folder.first("test_batch" + suffix)
    if not files or test is None:
        raise InputError(
            f"{folder.path}: lacks {'test_batch' if files else 'data_batch_1'}{suffix}"
        )
    if len(files) < _BATCHES:
        notes.append(f"{folder.path} has only {len(files)} of CIFAR-10's five training batches")
    batches = [parse(file) for file in files]
    most = max(len(x) for x, _ in batches)
    for file, (x, y) in zip(files, batches, strict=True):
        if len(x) != len(y):
            raise InputError(f"{file.path}: has {len(x):,} images, and {len(y):,} labels")
        if len(x) < most:
            notes.append(f"{file.path} has {len(x):,} images, and another batch has {most:,}")
    x, y = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    return fit("cifar10", folder.path, network, (x, y), parse(test))
