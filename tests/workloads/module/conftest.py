import sys
import textwrap
from types import SimpleNamespace

import pytest

from dlbench.specs.module import ModuleJob
from dlbench.specs.settings import WorkerSetup
from dlbench.worker.modules.loader import Room
from dlbench.worker.modules.opening import open_source
from dlbench.worker.modules.quality_study import Wanted
from dlbench.worker.modules.study import study_model
from tests.running import contestant
from tests.workloads.module.deploying import bare_python


@pytest.fixture
def module(dlbench):
    """Runs a module file, given its source."""
    contestant("torch")

    def run(source, *words, command="macro", status=0):
        header = "import torch\nfrom torch import nn\n"
        (dlbench.folder / "own.py").write_text(header + textwrap.dedent(source))
        return dlbench.rows_of(command, "own.py", *words, status=status)

    return run


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Makes a module file's reference in this process."""
    contestant("torch")
    import torch

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    backend = SimpleNamespace(setup=WorkerSetup(), wait=None, release=lambda: None)
    backend.classify = lambda error: "out-of-memory" if "out of memory" in str(error) else None

    def make(source, room_bytes=1 << 30, **options):
        path = tmp_path / f"own{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(source))
        loader = open_source(ModuleJob("file", str(path), **options), str(tmp_path))
        return study_model(backend, loader, str(tmp_path), Wanted(), Room(room_bytes))

    yield make
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def runtimes():
    for name in ("onnxruntime", "openvino"):
        contestant(name)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    for name in ("onnxruntime", "openvino"):
        contestant(name)
    return bare_python(tmp_path_factory.mktemp("bare"))
