"""Follows docs/plugins.md."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from dlbench import plugin
from tests.running import ROOT

PAGE = (ROOT / "docs/plugins.md").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    files = re.findall(r"^`([\w/]+\.(?:py|toml))` .*?```\w+\n(.*?)```", PAGE, re.M | re.S)
    assert len(files) == 4
    for name, text in files:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source]
    subprocess.run(install, check=True, capture_output=True)
    return site


@pytest.mark.slow
def test_the_plugin_passes_the_conformance_tests(site, tmp_path):
    command = [sys.executable, "-m", *re.search("^pytest .*", PAGE, re.M)[0].split()]
    command += ["-m", "not (exhaustive or slow)"]
    variables = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 30


@pytest.mark.slow
def test_one_that_runs_nothing_fails_them(site, tmp_path):
    idle = shutil.copytree(site, tmp_path / "site")
    (idle / "dlbench_scipy/kernels.py").write_text("")
    words = ["--pyargs", "dlbench.conformance", "-k", "scipy and runs_something"]
    command, variables = [sys.executable, "-m", "pytest"], {**os.environ, "PYTHONPATH": str(idle)}
    done = subprocess.run([*command, *words], cwd=tmp_path, env=variables, capture_output=True)
    assert b"every kernel and model is unsupported" in done.stdout


def test_the_plugin_runs_in_an_interpreter_that_lacks_its_package(site, dlbench):
    dlbench.variables["PYTHONPATH"] = str(site)
    bare = dlbench.python_with("")  # It replaces PYTHONPATH.
    words = ["--shape=5x6x7", "--transpose=a", "--framework", f"numpy,scipy@{bare}"]
    _, row = dlbench.rows("gemm", *words)
    assert (row["framework"], row["verified"]) == ("scipy", True)
    assert row["route"].startswith("scipy.linalg.blas")


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [("own", "1 / 0", "ZeroDivisionError"), ("own", "", "no FRAMEWORK"), ("numpy", "", "taken")],
)
def test_a_broken_plugin_costs_no_other_framework(dlbench, name, code, cause):
    for path, text in {
        "broken/__init__.py": code,
        "broken-1.dist-info/METADATA": "Name: broken\nVersion: 1\n",
        "broken-1.dist-info/entry_points.txt": f"[dlbench.frameworks]\n{name} = broken\n",
    }.items():
        (dlbench.folder / path).parent.mkdir(exist_ok=True)
        (dlbench.folder / path).write_text(text)
    dlbench.variables["PYTHONPATH"] = str(dlbench.folder)
    assert cause in dlbench.run("run", "quick", "--dry-run", "--filter=gemm/").stderr
    if name == "own":
        assert cause in dlbench.refusal("micro", "gemm", "--framework=own")
    assert dlbench.rows("gemm", "--shape=8x8x8", "--framework=numpy")[0]["verified"]


def test_the_model_that_the_page_points_to_imports_nothing_private():
    [example] = re.findall(r"dlbench/frameworks/\w+/model.py", PAGE)
    nodes = list(ast.walk(ast.parse((ROOT / example).read_text())))
    taken = [node for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    own = [node for node in taken if node.module.startswith("dlbench")]
    assert {node.module for node in own} == {"dlbench.plugin"}
    assert {alias.name for node in own for alias in node.names} <= set(plugin.__all__)
