import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.errors import InputError
from dlbench.system.text_files import read_file


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "file"

    def read_content(content):
        path.write_bytes(content)
        return read_file(path, "CSV")

    return read_content


@given(
    lines=st.lists(st.text("ab1,# ×é€训练ж😀", max_size=8), max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_unicode_is_never_misread_however_short(read, lines, encoding, end):
    file = read("".join(line + end for line in lines).encode(encoding))
    assert (file.text, file.doubt) == ("".join(line + "\n" for line in lines), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["shape\n8×8×8\n", "# “Größe” – €\nnode1\n", "node1\n"])
def test_only_a_guess_is_reported(read, encoding, text):
    file = read(text.encode(encoding))
    assert file.text == text
    assert bool(file.doubt) == (encoding == "cp1252" and not text.isascii())


def test_an_accent_far_into_a_file_is_seen(read):
    text = "1,2,3\n" * 50_000 + "é\n"
    assert [read(text.encode(own)).text[-2] for own in ("utf-8", "cp1252")] == ["é", "é"]


def test_an_error_that_quotes_guessed_text_names_the_guess(read):
    file = read("é\n".encode("cp1252"))
    for cause, named in [("no key 'é'", True), ("no key 'e'", False)]:
        with pytest.raises(InputError) as caught, file.doubted():
            raise InputError(cause)
        assert ("Windows-1252" in str(caught.value)) == named


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"PK\x03\x04", "workbook"), (b"\x89PNG\r\n\x1a\n" + bytes(range(32)), "not text")],
)
def test_what_is_not_text_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@given(st.binary(max_size=40))
def test_any_bytes_give_text_or_an_input_error(read, content):
    with contextlib.suppress(InputError):
        assert "\r" not in read(content).text


@pytest.mark.parametrize("command", ["micro", "macro"])
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_python_file_in_another_encoding_is_told_so(dlbench, command, encoding):
    (dlbench.folder / "own.py").write_text('name = "café"\n', encoding)
    assert dlbench.refusal(command, "own.py").endswith("save the file as UTF-8")
