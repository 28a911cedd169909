"""Text with a sentence on each line, as Mikolov prepared the Penn Treebank."""

import codecs
from collections import Counter

import numpy as np

from dlbench.data.dataset import DataSet, Split, fit
from dlbench.data.files import File, Folder
from dlbench.errors import InputError
from dlbench.specs.network import Network

_NAME = r"ptb[._]({})\.txt"
PATTERN = _NAME.format("train|valid|test")
_UNKNOWN = "<unk>"


def parse(file: File) -> list[str]:
    content = file.read()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file.path}:{line}: not text in UTF-{16 if wide else 8}") from None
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
    words = parse(train)
    common = [word for word, _ in Counter(words).most_common() if word != _UNKNOWN]
    known = [_UNKNOWN, *common][: min(network.vocabulary, network.classes)]
    ids = {word: number for number, word in enumerate(known)}
    splits = [
        _sequences(file, own, ids, network.steps)
        for file, own in [(train, words), (test, parse(test))]
    ]
    return fit("text", folder.path, network, *splits)
