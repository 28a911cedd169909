"""Runs a user's Python file as the main module of a worker that runs no other."""

import ast
import contextlib
import importlib.machinery
import os
import sys
import traceback
import types
from pathlib import Path
from typing import Iterator, Mapping, Optional, Set

from dlbench.errors import Crash, Unavailable, Unsupported
from dlbench.frameworks.backend import Backend
from dlbench.worker.revision_imports import keep_from_working_tree
from dlbench.worker.waiting import CannotTime

# The name under which multiprocessing's children run their parent's main file again. Pickles that
# use it work there, and `if __name__ == "__main__"` stays false.
_NAME = "__mp_main__"


def variables_set_by(statement: ast.AST) -> Set[str]:
    """Finds the variables that a statement sets at the top level of a file."""
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)):
        return set()
    if isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        return {statement.id}
    return {name for part in ast.iter_child_nodes(statement) for name in variables_set_by(part)}


def _with_assignments(tree: ast.Module, assignments: Mapping[str, str]) -> ast.Module:
    """Puts each assignment after the file's own, so that sizes derived from it follow too."""
    statements, tree.body = tree.body, []
    for statement in statements:
        tree.body.append(statement)
        for name in sorted(variables_set_by(statement) & set(assignments)):
            added = ast.parse(f"{name} = {assignments[name]}")
            tree.body += ast.increment_lineno(added, statement.lineno - 1).body
    return tree


def run_file(
    path: str,
    assignments: Optional[Mapping[str, str]] = None,
    text: Optional[str] = None,
    after: Optional[types.ModuleType] = None,
) -> types.ModuleType:
    """Runs a file. `assignments` give some of its variables other values, as Python literals.

    `text` stands for the file's bytes, as Latin-1. It starts with the names of the file `after`.
    """
    module = sys.modules["__main__"] = sys.modules[_NAME] = types.ModuleType(_NAME)
    inherited = vars(after).items() if after else ()
    vars(module).update((name, value) for name, value in inherited if not name.startswith("__"))
    module.__file__ = path
    sys.argv = [path]
    keep_from_working_tree(path)
    folder, name = os.path.split(path)
    sys.path.append(folder)  # Last, since the file may have the name of a package that it imports.
    package = ""
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, parent = os.path.split(folder)
        package = f"{parent}.{package}".rstrip(".")
    if package:
        sys.path.append(folder)
        module.__package__ = package
        module.__spec__ = importlib.machinery.ModuleSpec(f"{package}.{name[:-3]}", None)
    source = Path(path).read_bytes() if text is None else text.encode("latin-1")
    tree = _with_assignments(ast.parse(source, path), assignments or {})
    exec(compile(tree, path, "exec"), vars(module))
    return module


@contextlib.contextmanager
def running_users_code(path: str, backend: Backend) -> Iterator[None]:
    """Puts the file's line on its errors, and passes on what it printed."""
    try:
        yield
    except (Unsupported, Unavailable, Crash):
        raise
    except NotImplementedError as error:
        raise Unsupported(str(error) or "the file does not implement this case") from None
    except CannotTime as error:
        raise Crash(f"{os.path.basename(path)}: {error}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or (
            isinstance(error, Exception) and backend.classify(error)
        ):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [
            f"{os.path.basename(path)}:{frame.lineno}" for frame in frames if frame.filename == path
        ]
        where = lines[-1:] or ([os.path.basename(path)] if os.path.isfile(path) else [])
        raise Crash(": ".join([*where, type(error).__name__, str(error)])) from None
    finally:
        with contextlib.suppress(AttributeError, ValueError):  # The file may have closed it.
            sys.stdout.flush()
