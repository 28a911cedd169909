import contextlib
import json
import re
from unittest import mock

import pytest

import dlbench as package
from dlbench.engine.schedule.group import GroupRun
from tests.running import QUICK

OWN = """
import os
def benchmark(case):
    assert case.n != 1 or os.path.exists({mended!r})
    return lambda: case.n
"""
COMMAND = ["micro", "own.py", "--param=n=1,2", "--framework=numpy", *QUICK]


@pytest.fixture
def saved(dlbench):
    """A result file whose first group failed, for a cause that has since gone."""
    (dlbench.folder / "own.py").write_text(OWN.format(mended=str(dlbench.folder / "mended")))
    dlbench.run(*COMMAND, status=1)
    (dlbench.folder / "mended").touch()
    [path] = (dlbench.folder / "results").iterdir()
    return path


def test_a_retry_replaces_only_what_failed_and_an_interrupted_one_loses_nothing(dlbench, saved):
    before, (_, sound) = saved.read_bytes(), package.load(saved)
    assert "it needs --resume" in dlbench.refusal(*COMMAND, "--retry-failed")
    assert "add --retry-failed" in dlbench.run(*COMMAND, "--resume", status=1).stderr
    with mock.patch.object(GroupRun, "replicates", side_effect=KeyboardInterrupt):
        dlbench.run(*COMMAND, "--resume", "--retry-failed", status=130)
    assert saved.read_bytes() == before
    with contextlib.chdir(dlbench.folder):
        options = {"framework": "numpy", "budget": 0.03, "replicates": 1, "threads": 1}
        options.update(param={"n": [1, 2]}, output=saved, resume=True, retry_failed=True)
        mended, kept = package.run("micro own.py", **options).rows
    assert (mended["n"], mended["status"], kept) == (1, "ok", sound)
    after = saved.read_bytes()
    assert after.startswith(before)
    dlbench.run(*COMMAND, "--resume", "--retry-failed")
    assert saved.read_bytes() == after


def test_an_edited_file_or_two_runs_are_refused_and_a_file_without_digests_is_not(dlbench, saved):
    text = saved.read_text()
    saved.write_text(text * 2)
    assert ":4: the file holds two runs" in dlbench.refusal(*COMMAND, "--resume")
    saved.write_text(text)
    with (dlbench.folder / "own.py").open("a") as file:
        file.write("faster = True\n")
    assert "the file of own was edited" in dlbench.refusal(*COMMAND, "--resume")
    saved.write_text(re.sub(r',"source_digest":"\w+"', "", text))
    assert "has 2 of 2 groups" in dlbench.run(*COMMAND, "--resume", status=1).stderr


def test_an_edited_model_file_is_named_as_the_cause(dlbench):
    model = "from dlbench.layers import *\nMODEL = Model(input=(4,), layers=[Dense({})])"
    (dlbench.folder / "net.py").write_text(model.format(2))
    command = ["macro", "net.py", "--framework=numpy", *QUICK, "--resume", "--output=r.jsonl"]
    dlbench.run(*command)
    (dlbench.folder / "net.py").write_text(model.format(30))
    assert "the file of net was edited: its spec was" in dlbench.refusal(*command)


def test_a_config_retries_a_tool_script(dlbench):
    (script := dlbench.folder / "tools/own/ownbm.py").parent.mkdir(parents=True)
    script.write_text("1 / 0")
    (dlbench.folder / "x.config").write_text("tools: own\n{\nfc; fcn5; -1; 1; 8; 1; 8; 0.1\n}")
    dlbench.run("run", "x.config", "--format=jsonl", status=1)
    script.write_text("print('-t 2 -a 1 -I 0:-:1')")
    result = dlbench.run("run", "x.config", "--format=jsonl", "--resume", "--retry-failed")
    assert json.loads(result.stdout)["time_s"] == 1


def test_a_suite_can_always_retry(dlbench):
    (dlbench.folder / "x.toml").write_text("""
        defaults = { output = "r.jsonl", resume = true, retry_failed = true }
        contestants.gone = { framework = "numpy", python = "./nowhere" }
        benchmark = [{ micro = "gemm", shape = "8x8x8" }]
    """)
    dlbench.run("run", "x.toml", status=1)
    assert "measured again" in dlbench.run("run", "x.toml", status=1).stderr
    path = dlbench.folder / "r.jsonl"
    assert (len(path.read_text().splitlines()), len(package.load(path))) == (3, 1)
