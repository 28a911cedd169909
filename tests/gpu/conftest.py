import os

import pytest

from tests.gpu.compiling import HERE, compile_library

# These need the double to be the process's libcuda, so test_native.py starts a pytest for them.
collect_ignore = [] if os.environ.get("DLBENCH_TEST_ON_DOUBLE") else ["on_double"]


@pytest.fixture(scope="session")
def doubles(tmp_path_factory):
    """A folder with both doubles, for LD_LIBRARY_PATH."""
    folder = tmp_path_factory.mktemp("doubles")
    for name in ("libcuda", "libnvidia-ml"):
        compile_library(folder / f"{name}.so.1", HERE / "doubles" / f"{name}.cpp")
    return folder
