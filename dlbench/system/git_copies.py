"""Copies a commit or a working tree into a repository of its own.

A copy borrows the user's objects, and has its own refs, index and settings. So git works in it as
in the original, and whatever git fetches or writes stays in the copy.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dlbench.system import git

# What a checkout needs, to convert files and to fetch those that a partial clone or LFS left out.
_SETTINGS = (
    r"^((filter|lfs|remote|url|http|credential|protocol|submodule)\."
    r"|core\.(autocrlf|eol|symlinks|attributesfile|sshcommand)$|extensions\.partialclone$)"
)
_REFS = ("refs/tags", "refs/heads", "refs/remotes", "refs/replace")
_SUBMODULE = "160000"  # Its mode in a tree.

Pins = dict[str, str]  # Each submodule's commit, by its path.


def _git_folder(repository: Path) -> Path:
    return (repository / git.ask(repository, "rev-parse", "--git-common-dir")).resolve()


def _settings(repository: Path) -> Iterator[tuple[str, str]]:
    found = git.run(repository, "config", "--local", "--includes", "-z", "--get-regexp", _SETTINGS)
    for setting in os.fsdecode(found.stdout).split("\0")[:-1]:
        key, has_value, value = setting.partition("\n")
        if key.startswith("remote.") and key.endswith(".url") and (repository / value).is_dir():
            value = str((repository / value).resolve())
        yield key, value if has_value else "true"


def _lend_history(repository: Path, commit: str, target: Path) -> None:
    theirs, ours = _git_folder(repository), target / ".git"
    hashing = f"--object-format={git.ask(repository, 'rev-parse', '--show-object-format')}"
    git.ask(target, "init", "--quiet", "--template=", hashing, GIT_DEFAULT_REF_FORMAT="files")
    (ours / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects"))
    (ours / "info").mkdir(exist_ok=True)
    for name in ("shallow", "info/attributes"):
        if (theirs / name).is_file():
            shutil.copyfile(theirs / name, ours / name)
    for key, value in _settings(repository):
        git.ask(target, "config", "--add", key, value)
    refs = git.ask(repository, "for-each-ref", "--format=%(objectname) %(refname)", *_REFS)
    (ours / "packed-refs").write_bytes(os.fsencode(refs and refs + "\n"))
    git.ask(target, "update-ref", "--no-deref", "HEAD", commit)


def _pins(repository: Path) -> Pins:
    entries = (line.split("\t", 1) for line in git.ask_list(repository, "ls-files", "-z", "-s"))
    return {path: about.split()[1] for about, path in entries if about.startswith(_SUBMODULE)}


def _submodule_sources(repository: Path, copy: Path, path: str) -> Iterator[Path]:
    """Lists where a submodule's history may be. One that has moved keeps it under its name."""
    listed = git.run(copy, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$")
    names = [
        key.removeprefix("submodule.").removesuffix(".path")
        for key, _, value in (
            line.partition("\n") for line in os.fsdecode(listed.stdout).split("\0")
        )
        if value == path
    ]
    yield repository / path
    private = Path(git.ask(repository, "rev-parse", "--absolute-git-dir"))
    for folder in dict.fromkeys([private, _git_folder(repository)]):
        yield from (folder / "modules" / name for name in names if ".." not in Path(name).parts)
    yield from (repository / other for other in _pins(repository))


def copy_commit(repository: Path, commit: str, target: Path) -> Pins:
    """Checks a commit out. Returns the submodules that stay empty, since this clone lacks them."""
    target.mkdir(parents=True, exist_ok=True)
    _lend_history(repository, commit, target)
    git.ask(target, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    empty: Pins = {}
    for path, pinned in _pins(target).items():
        sources = _submodule_sources(repository, target, path)
        if source := next((folder for folder in sources if _has_commit(folder, pinned)), None):
            empty |= _under(path, copy_commit(source, pinned, target / path))
        else:
            empty[path] = pinned
    return empty


def _has_commit(folder: Path, commit: str) -> bool:
    is_repository = (folder / ".git").exists() or (folder / "HEAD").is_file()
    return is_repository and git.commit_or_none(folder, commit) is not None


def _under(path: str, pins: Pins) -> Pins:
    return {f"{path}/{name}": commit for name, commit in pins.items()}


def copy_working_tree(repository: Path, target: Path) -> Pins:
    """Copies what `git add --all` would commit, with its times. Returns the empty submodules."""
    target.mkdir(parents=True, exist_ok=True)
    names = {*git.ask_list(repository, "ls-files", "-z"), *git.untracked_files(repository)}
    # A tracked folder may since have become a link, which is listed by itself.
    names = {name for name in names if names.isdisjoint(map(str, Path(name).parents))}
    _require_room(repository, names, target)
    pins, empty = _pins(repository), Pins()
    for name in names:
        source, copy = repository / name, target / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, copy, follow_symlinks=False)
        elif (source / ".git").exists():
            empty |= _under(name, copy_working_tree(source, copy))
            if name in pins:  # Otherwise `git submodule update` would take it back.
                pins[name] = git.commit_or_none(source, "HEAD") or pins[name]
        elif name in pins:
            copy.mkdir(exist_ok=True)
            empty[name] = pins[name]
    if head := git.commit_or_none(repository, "HEAD"):
        _lend_history(repository, head, target)
        entries = git.ask_list(repository, "ls-files", "-z", "-s")
        entries += [f"{_SUBMODULE} {commit} 0\t{path}" for path, commit in pins.items()]
        git.ask(target, "update-index", "-z", "--index-info", given="\0".join([*entries, ""]))
    return empty


def _require_room(repository: Path, names: set[str], target: Path) -> None:
    paths = [repository / name for name in names]
    sizes = {path: path.lstat().st_size for path in paths if path.is_file()}
    if sum(sizes.values()) > shutil.disk_usage(target).free:
        largest = max(sizes, key=sizes.__getitem__).relative_to(repository)
        cause = f"it has {sum(sizes.values()) / 2**20:,.0f} MiB, and its largest file is {largest}"
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: {cause}")
