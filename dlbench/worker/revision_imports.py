"""Has a process import a repository's code from one revision's copy, however it was installed.

It runs before anything else is imported, and in users' child processes, so it needs only the
standard library.
"""

import filecmp
import functools
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Iterator, List, NamedTuple, Optional, Sequence, Set

VARIABLE = "DLBENCH_REVISION"
# A file in such a folder serves the benchmark. If a revision lacks it, the working tree's is used.
HELPER_FOLDERS = {"test", "tests", "bench", "benches", "benchmark", "benchmarks", "perf"}
_NO_PACKAGES = {"", "__main__", "__mp_main__"}
_SETTINGS = ("pyproject.toml", "setup.cfg", "pytest.toml", ".ini", ".coveragerc")  # Of tools.
_INSTALLED = {"site-packages", "dist-packages"}
_HERE = os.path.dirname(os.path.realpath(__file__))

_spec_from_file = importlib.util.spec_from_file_location
_real_folder = functools.lru_cache(maxsize=None)(os.path.realpath)


class Tree(NamedTuple):
    repository: str
    checkout: str
    site: str  # What its build has installed.
    roots: List[str]  # Where its packages may lie.


class Imported(NamedTuple):
    """What a worker has loaded of the repository. Paths are relative to its top."""

    packages: List[str]  # From the revision.
    helpers: List[str]  # From the working tree, since the revision lacks them.
    strays: List[str]  # From the working tree, by some way that no finder sees.
    changed_data: List[str]  # Opened in the working tree, where the revision has another version.


def _real(path: str) -> str:
    folder, name = os.path.split(path if path.startswith(os.sep) else os.path.abspath(path))
    return os.path.join(_real_folder(folder), name)


def _is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _file_of(spec: Optional[ModuleSpec]) -> Optional[str]:
    return _real(spec.origin) if spec and spec.has_location and spec.origin else None


def _import_folder(spec: ModuleSpec, file: str) -> str:
    folder = os.path.dirname(file)
    return folder if spec.submodule_search_locations is None else os.path.dirname(folder)


class RevisionFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._home = tree, os.path.dirname(tree.checkout)
        self._never_writes = sys.dont_write_bytecode
        self._helpers: Set[str] = set()
        self.own_files: Set[str] = set()  # The benchmark's.
        inside = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
        inside = [
            prefix for prefix in inside if _is_under(os.path.dirname(prefix), tree.repository)
        ]
        self._apart = [*inside, self._home, os.path.dirname(_HERE)]

    def _in_working_tree(self, path: str) -> bool:
        top = self._tree.repository
        if not _is_under(path, top) or any(_is_under(path, folder) for folder in self._apart):
            return False
        return _INSTALLED.isdisjoint(path[len(top) :].split(os.sep))

    def copy_of(self, path: str) -> str:
        top, checkout = self._tree.repository, self._tree.checkout
        return checkout + path[len(top) :] if self._in_working_tree(path) else path

    def original_of(self, path: str) -> str:
        top, checkout = self._tree.repository, self._tree.checkout
        return top + path[len(checkout) :] if _is_under(path, checkout) else path

    def _is_own(self, file: str) -> bool:
        is_setting = os.path.basename(file) == "conftest.py" and self._in_working_tree(file)
        return is_setting or file in self.own_files

    def _is_helper(self, file: str) -> bool:
        within = os.path.relpath(self.original_of(file), self._tree.repository)
        return not HELPER_FOLDERS.isdisjoint(within.split(os.sep)[:-1])

    def _ask_others(self, name: str, path: Optional[Sequence[str]]) -> Optional[ModuleSpec]:
        finders: List[Any] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path) for finder in finders if finder is not self)
        return next(filter(None, specs), None)

    def find_spec(
        self, name: str, path: Optional[Sequence[str]] = None, target: object = None
    ) -> Optional[ModuleSpec]:
        return self._about_to_load(self._find(name, path))

    def spec_from_file(self, name: str, location: Any = None, **options: Any) -> Any:
        """Stands in for importlib's own, by which pytest and others import without any finder."""
        file = _real(os.fspath(location)) if location else ""
        if not self._is_own(file) and os.path.isfile(self.copy_of(file)):
            location = self.copy_of(file) if self._in_working_tree(file) else location
        return self._about_to_load(_spec_from_file(name, location, **options))

    def _about_to_load(self, spec: Optional[ModuleSpec]) -> Optional[ModuleSpec]:
        # A loader reads this just after it is found. No bytecode may land in the working tree.
        file = _file_of(spec)
        sys.dont_write_bytecode = self._never_writes or bool(file and self._in_working_tree(file))
        return spec

    def _find(self, name: str, path: Optional[Sequence[str]]) -> Optional[ModuleSpec]:
        folders = [_real_folder(os.path.abspath(folder)) for folder in path or sys.path]
        copies = [folder for folder in map(self.copy_of, folders) if _is_under(folder, self._home)]
        in_package = isinstance(path, list)  # A namespace package has a path of another type.
        if in_package and not copies:
            return None
        originals = None if path is None else list(map(self.original_of, folders))
        usual = self._ask_others(name, originals)
        file = _file_of(usual)
        if file and self._is_own(file):
            return usual
        if usual and path is None and self._is_standard(usual, file):
            return usual
        found = self._in_revision(name, usual, copies, in_package)
        if _file_of(found) or not file:
            return found if _file_of(found) else usual or found
        if self._in_working_tree(file) and self._is_helper(file):
            self._helpers.add(file)
            return usual
        if self._in_working_tree(file) or in_package:
            if found:  # A package that had no __init__.py yet.
                return found
            advice = "if it is compiled or generated, --build must make it"
            raise ModuleNotFoundError(f"this revision has no module {name}; {advice}", name=name)
        return usual

    @staticmethod
    def _is_standard(spec: ModuleSpec, file: Optional[str]) -> bool:
        if file is None:
            return spec.origin in ("built-in", "frozen")
        library = os.path.dirname(_real(os.__file__))
        return _is_under(file, library) and _INSTALLED.isdisjoint(file.split(os.sep))

    def _in_revision(
        self, name: str, usual: Optional[ModuleSpec], copies: List[str], in_package: bool
    ) -> Optional[ModuleSpec]:
        parents, file = name.split(".")[:-1], _file_of(usual)
        site, *roots = (
            os.path.join(root, *parents) for root in [self._tree.site, *self._tree.roots]
        )
        if usual and file and not self._in_working_tree(file) and not in_package:
            # Installed. Only the repository's own copy of it comes first, and no mere namesake.
            found = PathFinder.find_spec(name, [site, *roots])
            is_package = usual.submodule_search_locations is not None
            is_namesake = found and is_package and found.submodule_search_locations is None
            return None if is_namesake else found
        first = [self.copy_of(_import_folder(usual, file))] if usual and file else []
        first = [folder for folder in first if _is_under(folder, self._home)]
        folders = [*copies, *first] if in_package else [site, *first, *roots, *copies]
        found = PathFinder.find_spec(name, folders)
        copy = self.copy_of(file) if file else ""
        if _file_of(found) or not (_is_under(copy, self._home) and os.path.isfile(copy)):
            return found
        return _spec_from_file(name, copy)  # Its folder has another name.

    def imported(self, opened: Sequence[str]) -> Imported:
        packages, strays = set(), set()
        for name, file in _loaded_files():
            if not file.startswith((self._home, self._tree.repository)):
                continue
            is_plain_folder = os.path.basename(file) == "__init__.py" and self._is_helper(file)
            if _is_under(file, self._home) and not is_plain_folder:
                packages.add(name.partition(".")[0])
            elif self._in_working_tree(file) and not (self._is_own(file) or self._is_helper(file)):
                strays.add(file)
        helpers = [helper for helper in self._helpers if os.path.basename(helper) != "__init__.py"]
        relative = functools.partial(os.path.relpath, start=self._tree.repository)
        data = filter(self._has_other_version, map(_real, opened))
        paths = (sorted(map(relative, files)) for files in (helpers, strays, data))
        return Imported(sorted(packages - _NO_PACKAGES), *paths)

    def _has_other_version(self, file: str) -> bool:
        if not self._in_working_tree(file) or self._is_own(file) or self._is_helper(file):
            return False
        if file.endswith(_SETTINGS) or os.path.dirname(file).endswith("-info"):
            return False
        copy = self.copy_of(file)
        return os.path.isfile(file) and os.path.isfile(copy) and not filecmp.cmp(file, copy)


def _loaded_files() -> Iterator[Sequence[str]]:
    """Yields each loaded file with its module's name. A library from ctypes has none."""
    for name, module in list(sys.modules.items()):
        # Not by getattr, which would make a lazy module import itself.
        fields = object.__getattribute__(module, "__dict__") if type(module).__dictoffset__ else {}
        if isinstance(fields.get("__file__"), str) and os.path.isabs(fields["__file__"]):
            yield name, _real(fields["__file__"])
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for parts in (line.rstrip("\n").split(None, 5) for line in maps):
            if "x" in parts[1] and parts[5:] and parts[5].startswith(os.sep):
                yield "", parts[5]


def finder() -> Optional[RevisionFinder]:
    return next((item for item in sys.meta_path if isinstance(item, RevisionFinder)), None)


def install() -> None:
    """Puts the finder before all others, if this process is a revision's."""
    if VARIABLE not in os.environ:
        return
    tree, meta_path = Tree(*json.loads(os.environ[VARIABLE])), sys.meta_path
    found = finder()
    if found is None:
        found = RevisionFinder(tree)
        vars(importlib.util)["spec_from_file_location"] = found.spec_from_file
        sys.path.append(tree.site)  # For the metadata of what was installed there.
    meta_path[:] = [found, *(other for other in meta_path if other is not found)]


def enter_copy() -> None:
    """Moves to the same folder of the revision's copy, so that relative paths lead there."""
    found = finder()
    if found:
        folder = found.copy_of(os.getcwd())
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        os.environ["PWD"] = folder


def leave_copy() -> None:
    found = finder()
    if found:
        os.chdir(found.original_of(os.getcwd()))


def pass_on_to_children() -> None:
    if VARIABLE in os.environ:
        folders = [os.path.join(_HERE, "child_start"), os.environ.get("PYTHONPATH", "")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def keep_from_working_tree(file: str) -> None:
    found = finder()
    if found:
        found.own_files.add(_real(file))
