"""Follows "Adding a kind of workload" in docs/architecture.md, on a copy of the package."""

import json
import shutil
from pathlib import Path

import pytest

from dlbench import load, native
from tests.running import ROOT

# An editable install would lead every import back to the checkout.
ONLY_THE_COPY = """
import sys
sys.meta_path[:] = [own for own in sys.meta_path if "editable" not in type(own).__module__]
"""
IDLE = """
import numpy
numpy.copyto = lambda to, *a, real=numpy.copyto, **k: to.size == 100 or real(to, *a, **k)
"""


@pytest.fixture
def with_toy(dlbench):
    package = dlbench.folder / "site/dlbench"
    shutil.copytree(ROOT / "dlbench", package)
    for built in Path(native.directory()).glob("*.so"):
        shutil.copy(built, package)
    (package.parent / "sitecustomize.py").write_text(ONLY_THE_COPY)
    dlbench.variables["PYTHONPATH"] = str(package.parent)

    shutil.copytree(Path(__file__).parent / "toy_kind", package, dirs_exist_ok=True)
    registry = package / "workloads/registry.py"
    registry.write_text(
        registry.read_text().replace('"micro": [', '"micro": ["copying.benchmark", ')
    )
    return dlbench


def test_the_command_line_measures_checks_and_reports_it(with_toy):
    idle = with_toy.python_with(ONLY_THE_COPY + IDLE)
    words = ["--length=100", "--framework", f"a=numpy,b=numpy,idle=numpy@{idle}"]
    words += ["--budget=0.03", "--replicates=1", "--output=r.jsonl", "--format=jsonl"]
    lines = with_toy.run("micro", "copy", *words, status=1).stdout.splitlines()
    a, b, wrong = map(json.loads, lines)
    assert (a["kind"], a["case"], a["verified"]) == ("copy", "copy/length=100", True)
    assert b["ratio"] == pytest.approx(b["time_s"] / a["time_s"])
    assert 0 <= b["contended"] <= 1
    assert (wrong["reason"], wrong["time_s"]) == ("the copy differs", None)
    assert "GB/s" in with_toy.run("report", "r.jsonl", "--verbose").stdout
    # A dlbench that has never heard of the kind reads its file.
    assert [row["kind"] for row in load(with_toy.folder / "r.jsonl")] == ["copy"] * 3
    assert "--length" in with_toy.run("micro", "copy", "--help").stdout


def test_a_suite_plans_it(with_toy):
    suite = '[[benchmark]]\nmicro = "copy"\nlength = [5, 7]\nframework = "numpy"'
    (with_toy.folder / "suite.toml").write_text(suite)
    lines = with_toy.run("run", "suite.toml", "--dry-run", "--format=jsonl").stdout.splitlines()
    assert [json.loads(line)["length"] for line in lines] == [5, 7]
