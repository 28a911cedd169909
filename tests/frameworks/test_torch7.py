"""Finding an install of Torch7. The conformance tests run it, where there is one."""

import os
import shutil
import subprocess
import sys

import pytest

from dlbench.engine import contestants
from dlbench.errors import InputError
from dlbench.frameworks.torch7 import find_prefix


@pytest.fixture
def checkout(tmp_path):
    """It has the layout of torch/distro, and none of its libraries."""
    for path in ("share/lua/5.1/torch/init.lua", "bin/th"):
        (file := tmp_path / "my torch/install" / path).parent.mkdir(parents=True)
        file.touch(0o755)
    return tmp_path.resolve() / "my torch"


def test_each_way_to_name_an_install_finds_its_prefix(checkout, monkeypatch):
    prefix = checkout / "install"
    monkeypatch.setenv("PATH", str(prefix / "bin"))
    named = [None, str(checkout), str(prefix), str(prefix / "bin/th")]
    assert set(map(find_prefix, named)) == {str(prefix)}
    assert "torch7" in [who.framework for who in contestants.discover()[0]]
    monkeypatch.setenv("PATH", os.devnull)
    own = contestants.Wanted("a", "torch7", None, variables=(("PATH", str(prefix / "bin")),))
    assert contestants.resolve([own])[0].where == str(prefix)
    with pytest.raises(InputError, match="torch7@PREFIX"):
        find_prefix(None)


def test_a_missing_or_broken_install_costs_only_its_rows(dlbench, checkout):
    labels = f"numpy,gone=torch7@nowhere,other=torch7@{dlbench.folder},broken=torch7@{checkout}"
    sound, *rows = dlbench.rows("gemm", "--shape=8x8x8", f"--framework={labels}", status=1)
    assert sound["verified"]
    assert {row["status"] for row in rows} == {"unavailable"}
    for row, cause in zip(rows, ["no such install", "init.lua", "cannot be loaded"], strict=True):
        assert cause in row["reason"]


def test_doctor_names_a_missing_install(dlbench):
    printed = dlbench.run("doctor", "--framework=numpy,torch7@nowhere", status=1).stdout
    assert "computes correctly" in printed
    assert "no such install" in " ".join(printed.split())


WATCHING = """
from dlbench.frameworks.torch7 import backend, find_prefix, lua
th = lua.Lua(find_prefix(None))
th.run('''torch.setnumthreads(2)
local ffi = require 'ffi'
ffi.cdef 'int openblas_get_num_threads();'
count = ffi.load(prefix .. '/lib/libTH.so').openblas_get_num_threads
nn.SpatialConvolution.updateOutput = function() return count() end''')
convolving = "return nn.SpatialConvolution(1, 1, 1, 1):forward(torch.Tensor(2, 1, 1, 1))"
print(*(int(th.run(s)) for s in (backend._ONE_POOL_IN_CONVOLUTIONS, convolving, "return count()")))
"""


@pytest.mark.skipif(not shutil.which("th"), reason="Torch7 is not installed")
def test_a_blas_with_its_own_pool_has_one_thread_inside_a_convolution():
    has_pool, *threads = subprocess.check_output([sys.executable, "-c", WATCHING]).split()
    assert threads == ([b"1", b"2"] if has_pool == b"1" else [b"2", b"2"])


def test_dlbench_does_not_install_it(dlbench):
    assert "torch7@PREFIX" in dlbench.refusal("env", "create", "torch7")
