"""Notes the files that Python code opens for reading, except while calls are timed."""

import builtins
import contextlib
import functools
import io
import os
from typing import Any, Dict, Iterator, Set, Tuple

OPENED: Set[str] = set()
_OPENERS = [(builtins, "open"), (io, "open"), (io, "open_code")]
_watching: Dict[Tuple[Any, str], Any] = {}


def _open(opener: Any, *arguments: Any, **options: Any) -> Any:
    file = arguments[0] if arguments else options.get("file")
    mode = arguments[1] if arguments[1:] else options.get("mode", "r")
    if isinstance(file, (str, bytes, os.PathLike)) and "r" in str(mode):
        OPENED.add(os.path.abspath(os.fsdecode(file)))
    return opener(*arguments, **options)


def watch() -> None:
    for module, name in _OPENERS:
        opener = getattr(module, name, None)
        if opener and (module, name) not in _watching:
            _watching[module, name] = functools.wraps(opener)(functools.partial(_open, opener))
            setattr(module, name, _watching[module, name])


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Leaves alone any opener that users' code has replaced."""
    ours = {place: opener for place, opener in _watching.items() if getattr(*place) is opener}
    for (module, name), opener in ours.items():
        setattr(module, name, opener.__wrapped__)
    try:
        yield
    finally:
        for (module, name), opener in ours.items():
            setattr(module, name, opener)
