"""A folder of problems, and the candidate that each of several other folders has for each."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from dlbench.errors import InputError, OptionError
from dlbench.results.grouping import grouped
from dlbench.workloads.judge.files import MOST_CANDIDATES

_MOST_FILES, _MOST_ENTRIES = 10_000, 200_000
_KERNELBENCH_NAME = re.compile(
    r"level_([0-9]{1,9})_problem_([0-9]{1,9})_sample_([0-9]+)_kernel\.py"
)

Files = dict[str, Path]  # By the relative path of their problem.


def name_of(folder: Path) -> str:
    return _as_text(os.path.basename(os.path.abspath(folder))) or "problems"


def _as_text(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def python_files(folder: Path, without: Sequence[Path] = ()) -> Files:
    """Lists the Python files under a folder, with numbers in their natural order."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found, entries = {}, 0
    seen = set(map(os.path.realpath, without)) - {os.path.realpath(folder)}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(root)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(root, name) for name in names if _is_code(name)):
            found[_as_text(path.relative_to(folder))] = path
        entries += len(folders) + len(names)
        if len(found) > _MOST_FILES or entries > _MOST_ENTRIES:
            limits = f"{_MOST_FILES:,} Python files, or {_MOST_ENTRIES:,} of all kinds"
            raise InputError(f"{folder}: it has more than {limits}")
    if not found:
        raise InputError(f"{folder}: it has no Python file")
    return {name: found[name] for name in sorted(found, key=_natural_order)}


def _is_code(name: str) -> bool:
    return name.lower().endswith(".py") and not name.startswith((".", "__init__."))


def _natural_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)


def _number(pattern: str, text: str) -> int | None:
    return int(found[1]) if (found := re.match(pattern, text, re.IGNORECASE)) else None


def _numbered(problems: Files) -> dict[tuple[int | None, int | None], list[str]]:
    """Groups the problems by the level and the number that KernelBench's layout gives them."""

    def level_and_number(name: str) -> tuple[int | None, int | None]:
        path = problems[name]
        return _number(r"level_?([0-9]+)", name_of(path.parent)), _number(r"([0-9]+)", path.name)

    return grouped(problems, level_and_number)


def _by_sample(folder: Path, problems: Files, say: Callable[[str], None]) -> dict[str, Files]:
    numbered, samples, strays = _numbered(problems), dict[str, Files](), []
    for name, path in python_files(folder).items():
        owners, sample = [name] * (name in problems), "0"
        if not owners and (parts := _KERNELBENCH_NAME.fullmatch(path.name)):
            level, number, sample = int(parts[1]), int(parts[2]), parts[3]
            owners = numbered.get((level, number)) or numbered.get((None, number), [])
        if not owners:
            strays.append(name)
        elif owners[1:]:
            raise InputError(f"{path}: it could belong to {owners[0]} or to {owners[1]}")
        elif (other := samples.setdefault(sample, {}).setdefault(owners[0], path)) != path:
            raise InputError(f"{other} and {path} are both for {owners[0]}; keep one")
    if not samples:
        names = f"{next(iter(problems))} or level_1_problem_1_sample_0_kernel.py"
        raise InputError(
            f"{folder}: none of its files belongs to a problem; name each like {names}"
        )
    if strays:
        say(f"{folder}: no problem has {len(strays):,} of its files, such as {strays[0]}")
    return samples


def contestants_in(
    folders: Sequence[Path], problems: Files, taken: Sequence[str], say: Callable[[str], None]
) -> dict[str, Files]:
    """Gives each contestant's candidates, by its label. Each of KernelBench's samples is one."""
    if not folders:
        raise OptionError("candidate", "name at least one folder of candidates")
    names, found = Counter([*taken, *map(name_of, folders)]), {}
    for folder in folders:
        if folder.is_file():
            raise InputError(f"{folder}: a folder of problems takes folders of candidates")
        label = name_of(folder) if names[name_of(folder)] == 1 else _as_text(folder)
        label += "/" * (label in taken)
        samples = _by_sample(folder, problems, say)
        for sample, files in samples.items():
            own = f"{label} sample {sample}" if len(samples) > 1 else label
            if own in found:
                raise OptionError("candidate", f"{folder} comes twice")
            found[own] = files
    if len(found) > MOST_CANDIDATES:
        raise OptionError(
            "candidate", f"{len(found):,} are too many; the limit is {MOST_CANDIDATES}"
        )
    return found
