"""Parses TOML into tables that know their lines, and whose keys ignore case and hyphens."""

import re
import tomllib
from collections.abc import Callable
from typing import Any, NoReturn

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.container import OutOfOrderTableProxy
from tomlkit.items import AoT, Table

from dlbench.errors import InputError
from dlbench.specs.options import suggestion
from dlbench.system.text_files import TextFile

Route = tuple[str | int, ...]

# tomllib's time and memory grow with the square of a key's parts.
_MOST_KEY_PARTS = 32
_LONG_KEY = re.compile(rf"(?:\.[ \t]*[\w-]+[ \t]*){{{_MOST_KEY_PARTS}}}")
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?|'
    r"'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*",
    re.DOTALL,
)
_MARK = "dlbench-looks-for-this-line"
_HINTS = {
    r"^\s*```": "remove Markdown's ``` lines",
    r"""^[^"'#]*[\xa0\u202f\u3000]""": "this line has a no-break or wide space; type a plain one",
    r"=\s*-?\d+,\d+\s*(#.*)?$": "write a decimal point, or a list in [brackets]",
    r";\s*(#.*)?$": "TOML has no `;`",
    r"[“”‘’]": "write straight quotes",
    r"^\s*[\w-]+\s*:": "write `key = value`",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true or false in lower case",
    r'"[^"]*\\': "write a path with backslashes in 'single quotes'",
    r"""=[^"']*[A-Za-z]""": 'text needs "quotes"',
}


def _line_of(text: str, route: Route) -> int:
    """Marks a value or a table's heading in tomlkit's copy of the text, which keeps its layout."""
    document = tomlkit.parse(text)
    parent: Any = document
    for step in route[:-1]:
        parent = parent[step]
    item = parent[route[-1]] if route else document
    while isinstance(item, Table | AoT | OutOfOrderTableProxy | TOMLDocument) and len(item):
        if isinstance(item, Table) and not item.is_super_table():
            break
        parent, route = item, (0 if isinstance(item, AoT) else next(iter(item)),)
        item = parent[route[0]]
    if isinstance(item, Table):
        item.comment(_MARK)
    elif route:
        parent[route[-1]] = _MARK
    return document.as_string().rpartition(_MARK)[0].count("\n") + 1


def _plain(key: str) -> str:
    return re.sub(r"[\s-]", "_", key.lower())


class TomlTable:
    def __init__(self, file: TextFile, route: Route, content: dict[str, Any]) -> None:
        self._file, self._route, self.as_typed = file, route, content
        self._spellings: dict[str, str] = {}
        for typed in content:
            key = _plain(typed)
            self._spellings[key if key not in self._spellings else typed] = typed
        self.values = {key: content[typed] for key, typed in self._spellings.items()}

    def place(self, key: str | None = None) -> str:
        route = self._route if key is None else (*self._route, self._spellings.get(key, key))
        return f"{self._file.path}:{_line_of(self._file.text, route)}"

    def refuse(self, key: str | None, cause: str) -> NoReturn:
        raise InputError(f"{self.place(key)}: {cause}")

    def allow(
        self,
        known: list[str],
        owner: str,
        owners_of: Callable[[str], str | None] = lambda key: None,
    ) -> None:
        seen = set()
        for typed in self.as_typed:
            if (key := _plain(typed)) in seen:
                raise InputError(f"{self._inner((typed,), {}).place()}: {key} comes twice")
            if key not in known:
                others = owners_of(key)
                advice = f"it is for {others}" if others else suggestion(key, known)
                self.refuse(key, f"{owner} has no key {key!r}; {advice}")
            seen.add(key)

    def _inner(self, steps: Route, content: object) -> "TomlTable":
        table = TomlTable(
            self._file, (*self._route, *steps), content if isinstance(content, dict) else {}
        )
        if not isinstance(content, dict):
            table.refuse(None, f"{steps[0]} must be a table, as in [{steps[0]}]")
        return table

    def table(self, key: str) -> "TomlTable":
        """An empty one if the key is missing."""
        typed = key if key in self.as_typed else self._spellings.get(key, key)
        return self._inner((typed,), self.as_typed.get(typed, {}))

    def tables(self, key: str) -> list["TomlTable"]:
        if not isinstance(many := self.values.get(key, []), list):
            return [self.table(key)]
        return [self._inner((self._spellings[key], n), content) for n, content in enumerate(many)]


def _require_short_keys(file: TextFile) -> None:
    bare = _STRING_OR_COMMENT.sub(lambda found: "x" + "\n" * found[0].count("\n"), file.text)
    if key := _LONG_KEY.search(bare):
        line = bare.count("\n", 0, key.start()) + 1
        raise InputError(
            f"{file.path}:{line}: a key has too many dotted parts; the limit is {_MOST_KEY_PARTS}"
        )


def read_toml(file: TextFile) -> TomlTable:
    _require_short_keys(file)
    path, lines = file.path, file.text.split("\n")
    try:
        return TomlTable(file, (), tomllib.loads(file.text))
    except RecursionError:
        raise InputError(f"{path}:1: its brackets are nested too deeply") from None
    except ValueError as error:
        cause, _, position = str(error).partition(" (at ")
        number = int(at[1]) if (at := re.match(r"line (\d+)", position)) else len(lines)
        hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, lines[number - 1]))
        advice = next(hints, cause[:1].lower() + cause[1:])
        raise InputError(f"{path}:{number}: not valid TOML: {advice}") from None
