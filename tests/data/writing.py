"""Writes data sets in the formats that users have."""

import gzip
import pickle
import struct
from pathlib import Path

import numpy as np

from tests.running import missing

FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx_bytes(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, train, test, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for split, arrays in {"train": train, "t10k": test}.items():
        for part, array in zip(["images-idx3", "labels-idx1"], arrays, strict=True):
            content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
            (folder / f"{split}-{part}-ubyte{'.gz' * zipped}").write_bytes(content)
    return folder


def write_cifar(folder, train, test, protocol=None):
    """Binary, or with a protocol pickled."""
    folder.mkdir(parents=True, exist_ok=True)
    batches = zip(*(np.array_split(array, 5) for array in train), strict=True)
    named = {"test_batch": test, **{f"data_batch_{n}": batch for n, batch in enumerate(batches, 1)}}
    for name, (x, y) in named.items():
        rows = x.reshape(len(x), -1)
        if protocol is None:
            (folder / f"{name}.bin").write_bytes(np.hstack([y[:, None], rows]).tobytes())
        else:
            batch = {b"batch_label": name.encode(), b"labels": y.tolist(), b"data": rows}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
    return folder


def random_splits(*shape):
    random = np.random.default_rng(0)
    return [
        (random.integers(256, size=(count, *shape), dtype="u1"), np.arange(count, dtype="u1") % 10)
        for count in (20, 10)
    ]


def fashion_as_cifar(*counts):
    """Zalando Research's Fashion-MNIST, padded to 32x32 and repeated in three channels."""
    if not FASHION.is_dir():
        missing("Debian's dataset-fashion-mnist is not installed")

    def read(name, start):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes())[start:], "u1")

    splits = []
    for split, count in zip(["train", "t10k"], counts, strict=True):
        x = read(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[:count]
        padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, 1)
        splits.append((padded, read(f"{split}-labels-idx1-ubyte.gz", 8)[:count]))
    return splits
