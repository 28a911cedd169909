"""IDX files: the format of MNIST and Fashion-MNIST."""

import math
import struct

import numpy as np

from dlbench.data.dataset import DataSet, Split, fit
from dlbench.data.files import File, Folder
from dlbench.errors import InputError
from dlbench.specs.network import Network

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = r"({})[-_]{}[-._]idx\d[-._]ubyte"
PATTERN = _NAME.format("train|t10k|test", "(images|labels)")


def parse(file: File) -> np.ndarray:
    content = file.read()
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or content[3] > 4:
        raise InputError(f"{file.path}: not an IDX file; it begins with {content[:12]!r}")
    start, dtype = 4 + 4 * content[3], np.dtype(_TYPES[content[2]])
    if len(content) < start:
        raise InputError(f"{file.path}: is cut short within its header")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    if (size := start + math.prod(shape) * dtype.itemsize) != len(content):
        fault = "is cut short" if len(content) < size else "is too long"
        raise InputError(
            f"{file.path}: {fault}: {len(content):,} bytes, and its header says {size:,}"
        )
    if 0 in shape or not shape:
        raise InputError(f"{file.path}: holds no samples")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def _split(folder: Folder, names: str) -> Split:
    arrays = []
    for part, rank in [("images", 3), ("labels", 1)]:
        if (file := folder.first(_NAME.format(names, part))) is None:
            raise InputError(f"{folder.path}: lacks {names.split('|')[0]}-{part}-idx{rank}-ubyte")
        arrays.append(parse(file))
        if (arrays[-1].ndim == 1) != (part == "labels"):
            raise InputError(f"{file.path}: does not hold {part}")
    return arrays[0], arrays[1]


def read(folder: Folder, network: Network, notes: list[str]) -> DataSet:
    return fit("idx", folder.path, network, _split(folder, "train"), _split(folder, "t10k|test"))
