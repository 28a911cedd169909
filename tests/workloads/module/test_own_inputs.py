"""Tables of texts, folders of images and sounds, and the mix of batches that is timed."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import wavfile

from dlbench.errors import InputError
from dlbench.worker.modules import media
from dlbench.worker.modules.mix import as_they_come, representatives
from dlbench.workloads.module.own_inputs import read_inputs

TEXTS = ("Größe, or size; who knows?", 'She said "no"', "two\nlines", "plain words")


def table(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def read(tmp_path, name, text, columns=(), encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_inputs(tmp_path / name, columns, [])


WIDE = [["id", "Text", "day"], *([n, text, "2024-01-31"] for n, text in enumerate(TEXTS))]
NARROW = [["Text"], *([text] for text in TEXTS)]


@pytest.mark.parametrize("columns", [(), ("text",)])
@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("t.csv", table(WIDE), "utf-8-sig"),
        ("t.csv", "sep=;\n" + table(WIDE, ";"), "cp1252"),
        ("t.csv", table([["My texts", "", ""], ["", "", ""], *WIDE, ["", "", ""]]), "utf-8"),
        ("t.tsv", table(WIDE, "\t"), "utf-16"),
        ("t.csv", table([["Who", "What", ""], *WIDE]), "utf-8"),
        ("t.csv", table(NARROW), "utf-8"),
        ("t.csv", table([["My texts"], [], *NARROW]), "utf-8"),
        ("t.csv", table([[*cells, ""] for cells in NARROW]), "utf-8"),
        ("t.csv", table(NARROW, ";"), "utf-8"),
        ("t.csv", table([["", "Text"], *enumerate(TEXTS)]), "utf-8"),
        ("t.jsonl", "\r\n".join(json.dumps({"n": 1, "text": own}) for own in TEXTS), "utf-8"),
    ],
)
def test_a_table_as_it_was_saved_gives_its_texts(tmp_path, name, text, encoding, columns):
    assert read(tmp_path, name, text, columns, encoding).texts == TEXTS


WORDS = st.text('ab ,;"\t|\né', min_size=1).map(lambda text: f"w{text}w")


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_pairs_read_back(tmp_path_factory, pairs, separator):
    text = table([["query", "passage"], *pairs], separator)
    found = read(tmp_path_factory.mktemp("pairs"), "p.csv", text, ["passage", "query"])
    assert list(zip(found.second_texts, found.texts, strict=True)) == pairs


@pytest.mark.parametrize(
    ("name", "text", "columns", "cause"),
    [
        ("t.csv", "text,label\nGood film,pos\n", (), r"several columns hold text \(text, label\)"),
        ("t.csv", "text,n\nGood,1\n", ["txet"], "did you mean text"),
        ("t.csv", "n,text\n1,Good\n2,Fine\n3,Well, no\n", (), "t.csv:4: 3 cells under"),
        ("t.csv", 'n,text\n1,Good\n2,"Open\n3,Fine\n', (), "t.csv:3: unexpected end"),
        ("t.jsonl", '{"text": "a"}\n{"text": \n', (), "t.jsonl:2: this is no JSON"),
        ("t.csv", "a,b\n1,2\n", (), "none of its columns holds text"),
        ("t.csv", "text\n", ["text"], "it has no text"),
        ("t.txt", "Words", ["text"], "is no CSV"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, name, text, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text, columns)


def test_a_stray_quote_in_a_tsv_file_is_text(tmp_path):
    text = 'n\ttext\n1\t"Open\n2\tFine\n'
    assert read(tmp_path, "t.tsv", text).texts == ('"Open', "Fine")


def test_a_folder_gives_its_images_upright_and_names_one_that_is_damaged(tmp_path):
    (tmp_path / "cats").mkdir()
    (exif := Image.Exif())[274] = 6
    Image.new("CMYK", (4, 2)).save(tmp_path / "cats/a.JPG", exif=exif)
    Image.fromarray(np.full((2, 2), 1 << 15, np.uint16)).save(tmp_path / "b.png")
    for other in ("._a.jpg", "Thumbs.db"):
        (tmp_path / other).write_text("no image")
    grey, turned = map(media._image, read_inputs(tmp_path, (), []).files)
    assert (grey.getpixel((0, 0)), turned.size, turned.mode) == ((128,) * 3, (2, 4), "RGB")
    (tmp_path / "c.png").write_text("no image")
    with pytest.raises(InputError, match=r"c\.png: it is damaged"):
        read_inputs(tmp_path, (), [])


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"), [("u1", 128, 128), ("i2", 2**15, 0), ("f4", 1, 0)]
)
def test_any_wav_file_becomes_one_channel_at_the_models_rate(tmp_path, dtype, scale, zero):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    stored = (zero + scale * np.stack([tone(44_100)] * 2, 1)).astype(dtype)
    wavfile.write(tmp_path / "a.wav", 44_100, stored)
    assert media._sound(tmp_path / "a.wav", 16_000)[99:-99] == pytest.approx(
        tone(16_000)[99:-99], abs=0.02
    )


@given(st.integers(0, 999), st.sampled_from([4, 12, 24]))
def test_the_mix_costs_what_all_of_the_batches_do(seed, count):
    costs = np.random.default_rng(seed).lognormal(3, 0.8, 300).clip(3, 256).astype(int)
    chosen = representatives(costs.tolist(), count)
    assert len(set(chosen)) == count
    assert costs[chosen].mean() == pytest.approx(costs.mean(), 0.02)


def test_batches_keep_their_neighbours_and_their_own_lengths():
    def encode(rows):
        return {"rows": np.array(rows), "x": np.zeros((len(rows), 1 + max(rows) % 7))}

    batches = as_they_come(encode, 198, 4, "")
    rows = [batches.draw(number)["rows"].tolist() for number in range(50)]
    assert (batches.mix, batches.varying) == (6, {"x": [1]})
    assert sorted(rows) == [[row % 198 for row in range(n, n + 4)] for n in range(0, 200, 4)]
