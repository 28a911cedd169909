"""Options that sweep, and their parsers. A parser raises ValueError with the cause."""

import difflib
import re
from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple, Union

Shape = Tuple[int, ...]
Value = Union[str, int, float]

_LARGEST = 2**53  # Beyond this a JSON reader may round the number.


def flag_of(name: str) -> str:
    return f"-{name}" if name in ("k", "m") else "--" + name.replace("_", "-")  # As in pytest.


class Option(NamedTuple):
    """One parameter of a benchmark. On the command line it takes a comma list."""

    name: str
    metavar: str
    parse: Callable[[str], Any]
    default: str
    help: str
    essential: bool = False  # A table of cases cannot leave it to the default.

    def sweep(self, text: str) -> List[Any]:
        return comma_list(text, self.parse)


def comma_list(text: str, parse: Callable[[str], Any]) -> List[Any]:
    """The distinct values, in order."""
    values = [parse(item.strip()) for item in text.split(",") if item.strip()]
    if not values:
        raise ValueError("no value given")
    return list(dict.fromkeys(values))


def near_miss(word: str, known: Sequence[str]) -> Optional[str]:
    """What `word` is a slip for. Another number makes another thing, as in resnet18."""
    word, bare = word.lower().lstrip("-"), {name.lstrip("-"): name for name in known}
    digits = re.sub(r"\D", "", word)
    alike = [name for name in bare if digits in ("", re.sub(r"\D", "", name))]
    close = difflib.get_close_matches(word, alike, n=1, cutoff=0.7)
    return bare[close[0]] if close else None


def suggestion(word: str, known: Sequence[str]) -> str:
    """The second half of a message about an unknown word."""
    close = near_miss(word, known)
    return f"did you mean {close}?" if close else "choose from " + ", ".join(known)


def choice(*known: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in known:
            raise ValueError(f"{text!r} is unknown; {suggestion(text, known)}")
        return text.lower()

    return parse


def integer(least: int = 1, most: int = _LARGEST) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]+", text):
            raise ValueError(f"{text!r} is not a whole number")
        if len(text) > 20 or int(text) > _LARGEST:
            raise ValueError(f"{text[:24]} is too large")
        if int(text) < least:
            raise ValueError(f"{text} is less than {least}")
        if int(text) > most:
            raise ValueError(f"{text} is more than {most}")
        return int(text)

    return parse


def positive(most: float, or_zero: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a number") from None
        if not (0 < number <= most or (or_zero and number == 0)):
            least = "at least 0" if or_zero else "above 0"
            raise ValueError(f"{text} is not {least} and at most {most:g}")
        return number

    return parse


def dimensions(form: str, *ranks: int, least: int = 1) -> Callable[[str], Shape]:
    """A parser of sizes joined by `x`, with any of `ranks` parts. `form` is shown on a mistake."""

    def parse(text: str) -> Shape:
        parts = [part.strip() for part in re.split("[xX×]", text)]
        if len(parts) not in ranks:
            raise ValueError(f"{text!r} is not of the form {form}")
        try:
            return tuple(integer(least)(part) for part in parts)
        except ValueError as error:
            raise ValueError(f"in {text!r}, {error}; the form is {form}") from None

    return parse


def pair(least: int = 1) -> Callable[[str], Shape]:
    """A parser of a height and a width, or of one number for both."""
    parse = dimensions("N or HxW", 1, 2, least=least)
    return lambda text: (parse(text) * 2)[:2]


def spell(shape: Sequence[int]) -> str:
    """The inverse of `dimensions`."""
    return "x".join(str(size) for size in shape)


def one_of(name: str, values: str, about: str, default: Optional[str] = None) -> Option:
    """Declares a choice among `values`, which are joined by `|`. The first is the usual default."""
    known = values.split("|")
    return Option(name, values, choice(*known), known[0] if default is None else default, about)


def sizes(name: str, form: str, default: str, about: str) -> Option:
    """Declares a shape, whose `form` names each size, as in `MxNxK`."""
    return Option(name, form, dimensions(form, form.count("x") + 1), default, about, essential=True)
