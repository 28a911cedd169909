"""Reads a user's git repository. Nothing here writes to it, not even to refresh its index."""

import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from dlbench.errors import InputError
from dlbench.system.compiled_code import is_compiled_source

_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # As git sets them for its hooks.
_PLAIN = ["core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false"]
# A folder that has one of these holds absolute paths, which would lead a build out of a copy.
TIED_TO_THEIR_PLACE = ("pyvenv.cfg", "CMakeCache.txt", "build.ninja")
_DEEPEN = "this is a shallow clone; run `git fetch --unshallow`, or in CI set fetch-depth: 0"


def without_git_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name not in _ELSEWHERE}


def run(
    folder: Path, *words: str, given: str = "", **variables: str
) -> subprocess.CompletedProcess[bytes]:
    settings = [word for setting in _PLAIN for word in ("-c", setting)]
    if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
        # The history of a submodule that is gone, whose settings still name its working tree.
        settings += ["--git-dir=.", "--work-tree=."]
    try:
        return subprocess.run(
            ["git", "-C", str(folder), *settings, *words],
            env={**without_git_variables(), "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **variables},
            input=os.fsencode(given),
            capture_output=True,
        )
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}") from None


def ask(folder: Path, *words: str, given: str = "", **variables: str) -> str:
    done = run(folder, *words, given=given, **variables)
    if done.returncode:
        cause = " ".join(os.fsdecode(done.stderr).split()).removeprefix("fatal: ")[:400]
        raise InputError(f"{folder}: git: {cause}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def ask_list(folder: Path, *words: str) -> list[str]:
    return ask(folder, *words).split("\0")[:-1]


def find_repository(*folders: Path) -> Path:
    """The top of the first working tree that holds one of them."""
    for folder in folders:
        if b"not a git repository" not in run(folder, "rev-parse").stderr and folder.is_dir():
            return Path(ask(folder, "rev-parse", "--show-toplevel")).resolve()
    raise InputError(f"{folders[0].absolute()} is not in a git repository")


def commit_or_none(repository: Path, name: str) -> str | None:
    # In two steps, since a suffix would become part of a search such as `:/text`.
    for suffix in ("", "^{commit}"):
        done = run(repository, "rev-parse", "--verify", "-q", "--end-of-options", name + suffix)
        if done.returncode or not (name := done.stdout.decode().strip()).isalnum():
            return None
    return name


def is_shallow(repository: Path) -> bool:
    return ask(repository, "rev-parse", "--is-shallow-repository") == "true"


def commit_of(repository: Path, name: str) -> str:
    if commit := commit_or_none(repository, name):
        return commit
    if ".." in name:
        advice = "name each revision, and no range"
    elif commit_or_none(repository, f"origin/{name}"):
        advice = f"did you mean origin/{name}?"
    else:
        advice = _DEEPEN if is_shallow(repository) else "`git branch --all` lists its branches"
    raise InputError(f"{repository} has no revision {name!r}; {advice}")


def untracked_files(repository: Path) -> list[str]:
    """Lists them without ignored files, virtual environments or configured build folders."""
    names = ask_list(repository, "ls-files", "-z", "--others", "--exclude-standard")
    marks = [name for name in names if os.path.basename(name) in TIED_TO_THEIR_PLACE]
    folders = tuple(os.path.dirname(name) + "/" for name in marks)
    return [name for name in names if not (name.startswith(folders) or name in marks)]


def working_state(repository: Path) -> str:
    """HEAD's hash and, after a `+`, a digest of any edits and new source files."""
    head = commit_of(repository, "HEAD")
    edits = _edits(repository, head)
    return f"{head}+{hashlib.sha256(edits).hexdigest()[:8]}" if edits else head


def _edits(repository: Path, head: str) -> bytes:
    edits = run(repository, "diff-index", "--patch", "--binary", "--submodule=diff", head).stdout
    for name in untracked_files(repository):
        path = repository / name
        if (name.endswith(".py") or is_compiled_source(name)) and os.access(path, os.R_OK):
            edits += os.fsencode(name) + path.read_bytes()
    return edits


def merge_base(repository: Path, one: str, other: str) -> str | None:
    return run(repository, "merge-base", one, other).stdout.decode().strip() or None


def line_of_descent(repository: Path, old: str, new: str) -> list[str]:
    """Lists the commits from `old` to `new`, by first parents where there is a choice."""
    lines = ask(repository, "rev-list", "--ancestry-path", "--parents", new, f"^{old}")
    parents = {words[0]: words[1:] for words in map(str.split, lines.splitlines())}
    if new not in parents:
        cause = _DEEPEN if is_shallow(repository) else "name the older, faster revision first"
        raise InputError(f"{old[:12]} is not an ancestor of {new[:12]}; {cause}")

    def backwards(commit: str) -> Iterator[str]:
        while commit != old:
            yield commit
            commit = next(
                parent for parent in parents[commit] if parent == old or parent in parents
            )

    return [old, *reversed(list(backwards(new)))]


def merged_branch(repository: Path, merge: str, parent: str) -> list[str]:
    """The line that a merge brought in beside `parent`, from where it forked. Else it is empty."""
    others = set(ask(repository, "rev-parse", f"{merge}^@").split()) - {parent}
    if len(others) != 1:
        return []
    fork = merge_base(repository, parent, tip := others.pop())
    return line_of_descent(repository, fork, tip) if fork and fork != tip else []


def subject_of(repository: Path, commit: str) -> str:
    return ask(repository, "rev-list", "-1", "--format=%s", commit).partition("\n")[2]
