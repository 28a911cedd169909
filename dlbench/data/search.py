"""Finds the data set that a model can train on."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dlbench.data import cifar, files, idx, npz, room, text
from dlbench.data.dataset import DataSet, Misfit
from dlbench.data.files import Folder
from dlbench.errors import InputError
from dlbench.specs.network import Network


@dataclass(frozen=True)
class _Format:
    name: str
    pattern: str
    read: Callable[[Folder, Network, list[str]], DataSet]
    suits: Callable[[Network], bool]


def _is_colour(network: Network) -> bool:
    return network.input in (cifar.IMAGE, (3072,)) and not network.vocabulary


_FORMATS = [
    _Format(
        "IDX files", idx.PATTERN, idx.read, lambda net: not (net.vocabulary or _is_colour(net))
    ),
    _Format("CIFAR-10", cifar.PATTERN, cifar.read, _is_colour),
    _Format("PTB text", text.PATTERN, text.read, lambda network: network.vocabulary > 0),
    _Format("an .npz file", npz.PATTERN, npz.read, lambda network: True),
]
_PRIVATE = {
    r"data\.mdb|.*\.lmdb": "Caffe's LMDB",
    r".*\.ldb|manifest-\d+": "Caffe's LevelDB",
    r".*\.rec": "MXNet's RecordIO",
    r".*\.t7": "Torch7's .t7",
    r".*\.tfrecords?(-\d+-of-\d+)?": "TensorFlow's TFRecord",
    r".*_cntk_text\.txt|.*\.ctf": "CNTK's text",
}


def _folders(root: Path) -> Iterator[Folder]:
    """Archives come last, since looking into one means reading all of it."""
    if root.is_file() and root.suffix.lower() == ".npz":
        yield files.alone(root)
    elif root.is_file() and files.is_archive(root.name):
        yield from files.in_archive(str(root))
    elif root.is_file():
        yield next(files.on_disk(root.parent))
    else:
        archives = []
        for folder in files.on_disk(root):
            yield folder
            named = folder.matching(".*(cifar|mnist|ptb|simple-examples|archive).*")
            archives += [file.path for file in named if files.is_archive(file.path)]
        for path in archives:
            yield from files.in_archive(path)


def _search(root: Path, network: Network, notes: list[str], seen: list[str]) -> DataSet | None:
    most_bytes = room.most_bytes()
    for folder in _folders(root):
        for kind in _FORMATS:
            found = folder.matching(kind.pattern)
            if found and not kind.suits(network):
                seen.append(f"{folder.path} holds {kind.name}, which {network.name} cannot take")
                continue
            # Each .npz file is a data set of its own.
            singles = [Folder(file.path, {".npz": file}) for file in found]
            for candidate in singles if kind.read is npz.read else ([folder] if found else []):
                try:
                    data = kind.read(candidate, network, remarks := list[str]())
                except Misfit as misfit:
                    seen.append(str(misfit))
                    continue
                except MemoryError:
                    raise room.too_large(candidate.path, most_bytes) from None
                if mismatch := data.scale_mismatch():
                    remarks.append(f"warning: {candidate.path}: {mismatch}")
                counts = f"{data.train_samples:,} training and {data.test_samples:,} test samples"
                notes += [f"data: {counts} from {candidate.path}", *remarks]
                return data
        for pattern, name in _PRIVATE.items():
            if file := folder.first(pattern):
                seen.insert(0, f"{file.path} is in {name} format, which only that tool reads")
    return None


def find_data(path: Path | None, network: Network, notes: list[str]) -> DataSet:
    """The shallowest data set that fits, under `path` or else under $HOME/data.

    Raises InputError if there is none, or if it is damaged. `notes` gains what was used.
    """
    home = Path(os.path.expanduser("~/data"))
    if path is not None and not os.path.exists(path):
        raise InputError(f"--data: {path}: no such folder; for random data, write --data synthetic")
    roots = [path] if path and path.is_file() else list(filter(None, [path, home]))
    seen: list[str] = []
    for root in filter(os.path.exists, roots):
        if path and root is not path:
            notes.append(f"{path} has no data for {network.name}; looking under {home}")
        if data := _search(root, network, notes, seen):
            return data
    wanted = " or ".join(kind.name for kind in _FORMATS if kind.suits(network))
    where, cause = " or ".join(map(str, dict.fromkeys(roots))), f"{seen[0]}; " if seen else ""
    raise InputError(f"no data for {network.name} in {where}: {cause}it takes {wanted}")
