"""Which of a project's files go into its compiled code, and which come out of a build."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

_SOURCE = re.compile(
    r"""\.(c|cc|cp|cpp|cxx|c\+\+|cppm|ixx|h|hh|hpp|hxx|h\+\+|inl|inc|ipp|tpp|tcc|txx|i|m|mm
    |cu|cuh|ptx|hip|cl|sycl|metal|ispc|s|asm|ll|mlir|td|pyx|pxd|pxi|rs|go|zig|nim|swift
    |f|for|f77|f90|f95|f03|f08|pyf)(\.(in|src|tp|templ|j2))?$""",
    re.IGNORECASE | re.VERBOSE,
)
_BUILD_SETTINGS = re.compile(
    r"""(setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|(GNUm|[Mm])akefile(\.\w+)?|configure(\.ac)?
    |meson(\.build|\.options|_options\.txt)|Cargo\.(toml|lock)|BUILD(\.bazel)?|\.bazelrc)$""",
    re.VERBOSE,
)
_SHARED_SETTINGS = (".cmake", ".mk", ".bzl")  # These apply beyond their own folder.
_BUILT = re.compile(r"\.(so(\.\d+)*|o|a|cubin|fatbin)$")
_INCLUDE = re.compile(rb"""\b(?:include(?:_str|_bytes)?|embed|incbin)\b[!( \t]*["'<]([^"'>\n]+)""")
_LONG_AGO_S = 10**9  # After 1980, as a wheel needs.


def is_compiled_source(name: str) -> bool:
    return bool(_SOURCE.search(name))


def _files(tree: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        within = os.path.relpath(folder, tree)
        yield from (os.path.normpath(os.path.join(within, name)) for name in names)


def is_built(path: Path) -> bool:
    """Whether it is a library, an object file or a compiled program."""
    if _BUILT.search(path.name):
        return True
    if not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _built_files(tree: Path) -> Iterator[str]:
    return (name for name in _files(tree) if is_built(tree / name))


def backdate_built_files(tree: Path) -> None:
    """Makes them older than any source, so that a build makes them anew."""
    for name in _built_files(tree):
        os.utime(tree / name, (_LONG_AGO_S, _LONG_AGO_S), follow_symlinks=False)


def linked_files(tree: Path) -> dict[str, bool]:
    """Tells for each library and program whether a build has made it.

    The folder from which setuptools installs does not count.
    """
    return {
        name: (tree / name).lstat().st_mtime > _LONG_AGO_S
        for name in _built_files(tree)
        if not re.search(r"(^|/)build/(lib|temp)\.|\.[oa]$", name)
    }


def stem(name: str) -> str:
    """Gives what a source's name and its library's have in common."""
    return os.path.basename(name).partition(".")[0].removeprefix("lib").lstrip("_")


def digest_build_inputs(tree: Path) -> dict[str, str]:
    """Digests the compiled sources, the files that those include, and their build's settings."""
    names = [name for name in _files(tree) if (tree / name).is_file()]
    sources = set(filter(is_compiled_source, names))
    folders = {folder for name in sources for folder in Path(name).parents}
    included = {
        os.path.basename(os.fsdecode(found))
        for name in sources
        for found in _INCLUDE.findall((tree / name).read_bytes())
    }
    return {
        name: hashlib.sha256((tree / name).read_bytes()).hexdigest()
        for name, path in zip(names, map(Path, names), strict=True)
        if name in sources
        or path.name in included
        or (_BUILD_SETTINGS.match(path.name) and path.parent in folders)
        or (sources and path.suffix in _SHARED_SETTINGS)
    }
