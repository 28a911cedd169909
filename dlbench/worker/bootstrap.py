"""A worker's entry point, run by its path in any interpreter: `bootstrap.py DESCRIPTOR`.

With a framework's name after that, it is a fork server. Further words are modules to do without.
"""

import os
import sys
import types


def _load_package_by_location() -> None:
    """Makes `dlbench.*` importable without its `__init__` or the folder that it is installed in."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    package = types.ModuleType("dlbench")
    package.__path__ = [os.path.dirname(here)]
    sys.modules["dlbench"] = package


if __name__ == "__main__":
    _load_package_by_location()
    from dlbench.worker import revision_imports

    # Before any framework is imported, since the repository may be that framework's own.
    revision_imports.install()
    revision_imports.pass_on_to_children()
    revision_imports.enter_copy()

    from dlbench.frameworks.plugins import mount_in_worker
    from dlbench.worker.forking import serve_forks
    from dlbench.worker.server import serve

    mount_in_worker()
    if len(sys.argv) > 2:
        serve_forks(int(sys.argv[1]), sys.argv[2].split(), sys.argv[3:])
    serve(int(sys.argv[1]))
