import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dlbench as api
from dlbench.results.tool_line import parse_line
from tests.running import ROOT

SAMPLES = sorted((ROOT.parent / "shared/data/configs").glob("*.config"))
SHORT = ["--device", "cpu", "--threads", "1", "--epochs", "1", "--epoch-size", "8"]
SHORT += ["--data", "synthetic"]


def config(*rows, tools="numpy", more=""):
    return f"tools: {tools}\n{more}\nexperiments:\n{{\n" + "\n".join(rows) + "\n}\n"


@pytest.mark.parametrize("path", [*SAMPLES, *ROOT.glob("configs/*.config")], ids=lambda p: p.name)
def test_a_real_config_plans_each_row_for_each_tool(dry_run, path):
    text = re.sub(r"#.*|[ \t]", "", path.read_text())
    tools = re.search("^tools:(.*)", text, re.M)[1].split(",")
    old_count = re.search("^cpu_count:(.*)", text, re.M)
    rows = [line.split(";") for line in text.splitlines() if ";" in line]
    planned = iter(dry_run(path))
    for _, network, ids, count, batch_size, epochs, epoch_size, lr in rows:
        wanted = {"benchmark": network, "batch_size": int(batch_size), "epochs": int(epochs)}
        wanted.update(epoch_size=int(epoch_size), lr=float(lr))
        if ids == "-1":
            wanted.update(device="cpu", ranks=1, threads=int(old_count[1] if old_count else count))
        else:
            wanted.update(device="cuda:" + ids.split(",")[0], ranks=int(count))
        for tool in tools:
            row = next(planned)
            assert {key: row[key] for key in wanted} == wanted
            assert (row["framework"], bool(row["reason"])) == (tool, True)  # There is no data.
    assert next(planned, None) is None
    for row in dry_run(path, *SHORT, "--framework=numpy"):
        assert (row["reason"], row["ranks"], row["epoch_size"]) == (None, 1, 8)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_any_encoding_gives_the_same_plan(dry_run, encoding, end):
    text = config("fc; fcn5; -1; 1; 64; 2; 256; 0.05", more="flag: größe")
    Path("clean.config").write_text(text)
    other = text.replace("fc; fcn5", "FC; FCN5").replace("numpy", "NumPy").replace("\n", end)
    Path("é.config").write_bytes(other.encode(encoding))
    [row] = dry_run("clean.config")
    assert (dry_run("é.config"), row["flag"]) == ([row], "größe")


def test_each_row_that_cannot_run_says_why_and_what_to_do(dry_run):
    reasons = {
        "fc; fcn5; 0,1,3; 4": r"x.config:5: .* 3 GPUs, but the count is 4",
        "fc; fcn5; 0,1; 4": r"x.config:2: the host file /nowhere is not here",
        "fc; fcn5; 0,0; 2": r"x.config:7: .* twice",
        "fc; fcn5; 99; 1": r"cuda:99: no .*--device",
        "fc; fcn5; -1; 9999": r"9999 threads .* --threads \d",
        "fc; fcn5; -1; 1": r"no data for fcn5 .* --data synthetic",
        "fc; resnet; -1; 1": r"x.config:11: resnet is of the type cnn",
        "cnn; resnt; -1; 1": r"x.config:12: .* did you mean resnet",
    }
    rows = [f"{row}; 8; 1; 8; 0.1" for row in reasons]
    Path("x.config").write_text(config(*rows, more="host_file: /nowhere"))
    for row, pattern in zip(dry_run("x.config"), reasons.values(), strict=True):
        assert re.search(pattern, row["reason"])


def test_benchmark_py_prints_the_line_and_keeps_a_flag_as_text(dlbench):
    flag, folder = "=1+1 ../x; rm $(touch owned)", dlbench.folder
    rows = ["cnn; alexnet; -1; 1; 2; 2; 4; 0.01", "cnn; alexnet; 99; 1; 2; 2; 4; 0.01"]
    (folder / "x.config").write_text(config(*rows, tools="numpy,nobody", more=f"flag: {flag}"))
    words = ["-config", "x.config", "-post", "True", "--data", "synthetic"]
    command = [sys.executable, ROOT / "benchmark.py", *words]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert "nothing is uploaded" in result.stderr
    [line] = re.findall(r"^Result:\n(.*)", result.stdout, re.M)
    assert sorted(os.listdir(folder)) == ["logs", "results", "x.config"]
    [saved], logs = list(folder.glob("results/*")), list(folder.glob("logs/*"))
    assert all(re.fullmatch(r"\w[\w.-]*", path.name) for path in [saved, *logs])
    assert (len(logs), sum(line in path.read_text() for path in logs)) == (4, 1)
    ran, *others = api.load(saved)
    assert (ran["verified"], ran["flag"]) == (True, flag)
    assert [row["status"] for row in others] == ["unavailable"] * 3
    reported = parse_line(line)
    assert reported.total_s == pytest.approx(ran["total_s"], rel=1e-5)
    assert [(epoch.accuracy, epoch.loss > 0) for epoch in reported.epochs] == [(None, True)] * 2
    table = csv.DictReader(io.StringIO(dlbench.run("report", saved, "--format=csv").stdout))
    assert {row["flag"] for row in table} == {"'" + flag}


def test_what_the_command_line_names_must_be_here(dlbench):
    (dlbench.folder / "x.config").write_text(config("fc; fcn5; -1; 1; 8; 1; 8; 0.1"))
    for word in ["--device=cuda:99", "--framework=numpy@0.1", "--data=/nowhere"]:
        assert re.split("[=@]", word)[-1] in dlbench.refusal("run", "x.config", word)


def test_other_hosts_or_a_job_replace_the_host_file(dry_run, monkeypatch):
    rows = [f"fc; fcn5; {where}; 8; 1; 8; 0.1" for where in ("0,1; 4", "0; 1", "-1; 1")]
    Path("x.config").write_text(config(*rows, tools="torch", more="host_file: /nowhere"))
    Path("mine").write_text("a\nb\n")
    planned = dry_run("x.config", "--hosts=mine", "--data=synthetic")
    assert [(row["ranks"], row.get("hosts")) for row in planned] == [
        (4, "a+b"),
        (1, None),
        (1, None),
    ]
    assert planned[0]["reason"] is None
    for name, value in {"JOB_ID": "7", "PROCID": "0", "STEP_NUM_TASKS": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert [row["ranks"] for row in dry_run("x.config", "--data=synthetic")] == [4, 1, 1]
    assert {row["mode"] for row in dry_run("models")} == {"train", "infer"}
