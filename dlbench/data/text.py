"""Text with a sentence on each line, as Mikolov prepared the Penn Treebank."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dlbench.data import room
from dlbench.data.dataset import DataSet, Split, fit
from dlbench.data.files import File, Folder
from dlbench.errors import InputError
from dlbench.specs.network import Network
from dlbench.system.text_files import decode

_NAME = r"ptb[._]({})\.txt"
PATTERN = _NAME.format("train|valid|test")
_UNKNOWN = "<unk>"
_WORDS_EXPANSION = 8  # Each word becomes an object, many times its size.


def parse(file: File, note: Callable[[str], None] = lambda message: None) -> list[str]:
    content = file.read()
    room.require_room(file.path, _WORDS_EXPANSION * len(content))
    decoded = decode(Path(file.path), content, "plain text")
    if decoded.doubt:
        note(decoded.doubt)
    text = decoded.text
    if "\0" in text or text.lstrip()[:9].lower().startswith(("<!doctype", "<html")):
        raise InputError(f"{file.path}:1: not plain text")
    lines = [line.split() for line in text.splitlines()]
    return [word for words in lines if words for word in [*words, "<eos>"]]


def _sequences(file: File, words: list[str], ids: dict[str, int], steps: int) -> Split:
    if len(words) <= steps:
        raise InputError(f"{file.path}: has {len(words)} words, and a sample needs {steps + 1}")
    tokens = np.array([ids.get(word, ids[_UNKNOWN]) for word in words], np.int32)
    end = (len(tokens) - 1) // steps * steps
    return tokens[:end].reshape(-1, steps), tokens[1 : end + 1].reshape(-1, steps)


def read(folder: Folder, network: Network, notes: list[str]) -> DataSet:
    train, valid, test = (folder.first(_NAME.format(name)) for name in ("train", "valid", "test"))
    if train is None and valid and test:
        notes.append(f"{folder.path} has no ptb.train.txt, so training is on {valid.path}")
        train = valid
    test = test or valid
    if train is None or test is None:
        raise InputError(f"{folder.path}: lacks ptb.{'test' if train else 'train'}.txt")
    words = parse(train, notes.append)
    common = [word for word, _ in Counter(words).most_common() if word != _UNKNOWN]
    known = [_UNKNOWN, *common][: min(network.vocabulary, network.classes)]
    ids = {word: number for number, word in enumerate(known)}
    splits = [
        _sequences(file, tokens, ids, network.steps)
        for file, tokens in [(train, words), (test, parse(test, notes.append))]
    ]
    return fit("text", folder.path, network, *splits)
