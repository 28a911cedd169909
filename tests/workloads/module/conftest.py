import textwrap

import pytest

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
def runtimes():
    for name in ("onnxruntime", "openvino"):
        contestant(name)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    for name in ("onnxruntime", "openvino"):
        contestant(name)
    return bare_python(tmp_path_factory.mktemp("bare"))
