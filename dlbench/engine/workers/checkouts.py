"""The copies of git revisions that workers import from."""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dlbench.engine.revisions import WORKING_TREE, Revision
from dlbench.engine.workers.building import run_build
from dlbench.engine.workers.scratch import Scratch
from dlbench.engine.workers.shared_data import share_data
from dlbench.errors import DiskFull, InputError
from dlbench.system import compiled_code, git_copies
from dlbench.system.disk import full_disk_behind
from dlbench.system.links import MOST_COPIED_BYTES, confine_links
from dlbench.worker import revision_imports

_LAYOUTS = ("src", "lib", "python", "")
_NOTHING_TO_BUILD = re.compile(r"(^|&&)\s*true\s*$")
_MOST_NAMED = 5
_MOST = f"{MOST_COPIED_BYTES >> 20} MiB"


@dataclass(frozen=True)
class _Checkout:
    home: Path
    build_inputs: dict[str, str]  # Digests by path, and the commits of empty submodules.
    is_built: bool
    stale: frozenset[str] = frozenset()  # The stems of the libraries that its build left alone.

    def has_compiled(self, source: str) -> bool:
        return self.is_built and compiled_code.stem(source) not in self.stale


class Checkouts:
    """A temporary folder with a built copy of each revision. It goes even if dlbench is killed."""

    def __init__(self) -> None:
        self.scratch = Scratch()
        self._made: dict[Revision, _Checkout] = {}
        self._count = 0

    def close(self) -> None:
        self.scratch.close()

    def prepare(self, revision: Revision, say: Callable[[str], None]) -> None:
        """Copies and builds a revision, once. Raises InputError or DiskFull."""
        if revision in self._made:
            return
        # Names of one length, so that no revision's paths move its memory.
        self._count += 1
        home = self.scratch.path / f"{self._count:04}"
        try:
            self._made[revision] = self._check_out(revision, home, say)
        except (OSError, InputError) as error:
            cause = f"{revision.name} cannot be checked out: {error}"
            cause = str(error) if isinstance(error, InputError) else cause
            full = full_disk_behind(cause)
            shutil.rmtree(home, ignore_errors=True)
            raise (DiskFull(full) if full else InputError(cause)) from None

    def _check_out(self, revision: Revision, home: Path, say: Callable[[str], None]) -> _Checkout:
        tree, name = home / "tree", revision.name
        if name == WORKING_TREE:
            empty = git_copies.copy_working_tree(revision.repository, tree)
        else:
            empty = git_copies.copy_commit(revision.repository, revision.commit, tree)
        for path in empty:
            say(f"the submodule {path} is empty in {name}, since this clone lacks its commit")
        for path in confine_links(tree, revision.repository):
            say(f"{name} is copied without the link {path}, which leads to more than {_MOST}")
        compiled_code.backdate_built_files(tree)
        inputs = {**compiled_code.digest_build_inputs(tree), **empty}
        if revision.build:
            say(f"building {name}")
            run_build(name, revision.build, home, self.scratch.guard)
        if left_out := share_data(revision.repository, tree):
            paths = ", ".join(left_out[:_MOST_NAMED])
            say(f"{name} runs without {paths}, past {_MOST} of data; open those by absolute paths")
        if not revision.build or _NOTHING_TO_BUILD.search(revision.build):
            return _Checkout(home, inputs, is_built=bool(revision.build))
        files = [*compiled_code.linked_files(tree).items()]
        files += compiled_code.linked_files(home / "site").items()
        new = {compiled_code.stem(file) for file, is_new in files if is_new}
        stale = frozenset(compiled_code.stem(file) for file, _ in files) - new
        return _Checkout(home, inputs, bool(new), stale)

    def unbuilt_changes(self, baseline: Revision, revision: Revision) -> str:
        """Names the compiled sources in which the two differ, unless a build has compiled them.

        A package would load an installed library, or fall back to Python, and show no change.
        """
        old, new = self._made.get(baseline), self._made.get(revision)
        if old is None or new is None:
            return ""
        names = sorted({name for name, _ in old.build_inputs.items() ^ new.build_inputs.items()})
        changed = [name for name in names if not (old.has_compiled(name) or new.has_compiled(name))]
        more = f" and {len(changed) - _MOST_NAMED:,} more" if changed[_MOST_NAMED:] else ""
        return ", ".join(ascii(name)[1:-1] for name in changed[:_MOST_NAMED]) + more

    def require_built(self, baseline: Revision, revision: Revision) -> None:
        if files := self.unbuilt_changes(baseline, revision):
            lack, escape = "there is no --build", "`--build true`"
            if revision.build:
                lack, escape = "--build left nothing compiled from it", "end it with `&& true`"
            raise InputError(
                f"'{revision.name}' changes compiled code ({files}), and {lack}; give the command "
                f"that compiles it in place, or {escape} if that code needs no building"
            )

    def copy_of(self, revision: Revision, path: Path) -> Path | None:
        """Gives the revision's own version of one of the user's files, if it has one."""
        real = path.parent.resolve() / path.name
        if not real.is_relative_to(revision.repository):
            return None
        copy = self._made[revision].home / "tree" / real.relative_to(revision.repository)
        return copy if copy.exists() else None

    def discard(self, revision: Revision) -> None:
        if checkout := self._made.pop(revision, None):
            shutil.rmtree(checkout.home, ignore_errors=True)

    def variables(self, revision: Revision) -> dict[str, str]:
        """Gives the environment variables of a worker that is to import from a revision."""
        home = self._made[revision].home
        roots = [
            str(home / "tree" / project / part)
            for project in revision.projects
            for part in _LAYOUTS
        ]
        tree = revision_imports.Tree(
            str(revision.repository), str(home / "tree"), str(home / "site"), roots
        )
        caches = _own_caches(home) if self._made[revision].build_inputs else {}
        return {**caches, revision_imports.VARIABLE: json.dumps(tree)}


def _own_caches(home: Path) -> dict[str, str]:
    """Keeps apart what each revision compiles as it runs. Downloaded models stay shared."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    shared = {"HF_HOME": f"{usual}/huggingface", "TORCH_HOME": f"{usual}/torch"}
    (home / "cache").mkdir(exist_ok=True)
    return {
        **{name: os.environ.get(name, folder) for name, folder in shared.items()},
        "XDG_CACHE_HOME": str(home / "cache"),
        "TORCH_EXTENSIONS_DIR": str(home / "cache/torch_extensions"),
    }
