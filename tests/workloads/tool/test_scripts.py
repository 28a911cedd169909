import contextlib
import json
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dlbench.report.kinds.model_charts import losses
from dlbench.results.records import Reported, ReportedEpoch
from dlbench.results.rows import summarise
from dlbench.results.tool_line import parse_line, resembles, spell_line
from tests.recorded import group, measured
from tests.running import wait_until

GOOD = """
import json, os, sys
print("warming up -t soon")
json.dump([os.getcwd(), os.environ.get("CHOSEN"), *sys.argv[1:]], open("told.json", "w"))
open("../../logs/" + sys.argv[4], "w").write("its own log\\n")
print("-t 0.5 -a 0.125 -I 0:-:2.3,1:91.5:0.25,")
"""
HANGS = """
import subprocess, time
open("child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
time.sleep(600)
"""


def add_tools(folder, **scripts):
    for name, code in scripts.items():
        (folder / "tools" / name).mkdir(parents=True)
        (folder / "tools" / name / f"{name}bm.py").write_text(code)
    row = "fc; fcn5; -1; 1; 64; 2; -1; 0,05"
    (folder / "x.config").write_text(f"flag: ../x; rm\ntools: {','.join(scripts)}\n{{\n{row}\n}}")


def rows_of(dlbench, *words, status=0):
    result = dlbench.run("run", "x.config", "--format=jsonl", *words, status=status)
    return {row["label"]: row for row in map(json.loads, result.stdout.splitlines())}


def test_a_script_is_run_by_the_protocol_and_marked(dlbench):
    add_tools(dlbench.folder, torch=GOOD)
    python = dlbench.python_with("import os; os.environ['CHOSEN'] = 'yes'")
    row = rows_of(dlbench, "--tool-python", f"torch={python}", "--output=r.jsonl")["torch"]
    [log] = (dlbench.folder / "logs").iterdir()
    folder, chosen, *words = json.loads((dlbench.folder / "tools/torch/told.json").read_text())
    assert (folder, chosen) == (str(dlbench.folder / "tools/torch"), "yes")
    assert " ".join(words) == (
        f"-netType fc -log {log.name} -batchSize 64 -network fcn5 -lr 0.05 -devId -1 "
        "-numEpochs 2 -epochSize -1 -cpuCount 1"
    )
    assert log.read_text().startswith("its own log\n")
    assert "warming up" in log.read_text()
    wanted = {"status": "ok", "time_s": 0.125, "total_s": 0.5, "accuracy": 0.915, "loss": 0.25}
    wanted.update(verified=False, timer="self-reported", verdict=None, time_low_s=None)
    assert {key: row[key] for key in wanted} == wanted
    assert "torch (self-reported)" in dlbench.run("report", "r.jsonl", "--verbose").stdout
    assert "no verdict" in dlbench.run("compare", "r.jsonl", "r.jsonl").stdout


def test_a_failing_script_costs_only_its_own_row(dlbench):
    scripts = {"old": "print 'x'", "mute": "", "nan": "print('-t 1 -a 1 -I 1:-:nan')"}
    add_tools(dlbench.folder, **scripts, hangs=HANGS, good=GOOD)
    rows = rows_of(dlbench, "--timeout=3", status=1)
    statuses = [row["status"] for row in rows.values()]
    assert statuses == ["crash", "crash", "wrong-result", "timeout", "ok"]
    assert "--tool-python" in rows["old"]["reason"]
    assert "printed no line" in rows["mute"]["reason"]
    child = int((dlbench.folder / "tools/hangs/child").read_text())

    def ended():
        try:
            return psutil.Process(child).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended)


def test_an_author_can_check_a_script(dlbench):
    add_tools(dlbench.folder, good=GOOD, slow="print('-t 5000 -a 6000 -I 1:-:1')")
    assert "follows the protocol" in dlbench.run("check-tool", "good").stdout
    assert dlbench.run("check-tool", "tools/slow/slowbm.py", status=1).stdout.count("FAILED") == 3
    assert "tools/none/nonebm.py" in dlbench.refusal("check-tool", "none")


def figures(least, most):
    return st.floats(least, most).map(lambda value: float(f"{value:.6g}"))


epochs = st.builds(
    ReportedEpoch,
    number=st.integers(0, 99),
    accuracy=st.none() | figures(0, 1),
    loss=st.none() | figures(-1e9, 1e9),
)
times = figures(1e-9, 1e9)


@given(st.builds(Reported, total_s=times, batch_s=times, epochs=st.lists(epochs, max_size=3)))
def test_a_line_reads_back(reported):
    assert resembles(spell_line(reported))
    assert parse_line(spell_line(reported)) == reported


@pytest.mark.parametrize(
    "line", ["-t 1 -I 1:-:1", "-t 0 -a 1", "-t 1,5 -a 1", "-t 1 -a 1 -I 1:2", "-t 1 -a 1 -t 2"]
)
def test_a_wrong_line_is_refused(line):
    with pytest.raises(ValueError, match=r"-a|-t|form|twice"):
        parse_line(line)


def test_closing_the_terminal_ends_a_scripts_children(dlbench):
    add_tools(dlbench.folder, stuck=HANGS)
    process = dlbench.start(
        "run", "x.config", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    told = dlbench.folder / "tools/stuck/child"
    child = psutil.Process(int(wait_until(lambda: told.exists() and told.read_text())))
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert process.returncode == 130
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("net_type", "listed", "last", "loss_is_perplexity"),
    [
        ("fc", '"0:-:2.3,1:-:1.9"', (None, None, 1.9), False),
        ("cnn", '"390:0.25:2.0,780:0.5:1.5"', (0.5, None, 1.5), False),
        ("cnn", "0:_:2.0,1:75:1.5", (0.75, None, 1.5), False),
        ("rnn", '"0:_:700.5,2:_:300.5"', (None, None, 300.5), True),
        ("rnn", "0:400.5:650,1:80.5:90", (None, 80.5, 90), True),
        ("rnn", "0:80.5:90", (None, 80.5, 90), True),
        ("rnn", "0:0.25:5.5", (0.25, None, 5.5), False),
        ("rnn", '"0:-:5.5"', (None, None, 5.5), False),
    ],
)
def test_each_of_the_originals_forms(net_type, listed, last, loss_is_perplexity):
    line = f" -t 9 -a 0.5 -I {listed}"
    assert resembles(line)
    reported = parse_line(line, net_type)
    epoch = reported.epochs[-1]
    assert (epoch.accuracy, epoch.perplexity, epoch.loss) == last
    assert reported.loss_is_perplexity == loss_is_perplexity
    assert parse_line(spell_line(reported), net_type) == reported


@given(st.text("019.:,_-\"' e", max_size=14), st.sampled_from(["fc", "rnn"]))
def test_any_list_is_refused_or_gives_possible_figures(listed, net_type):
    with contextlib.suppress(ValueError):
        for epoch in parse_line(f"-t 1 -a 1 -I 0:{listed}:1", net_type).epochs:
            assert 0 <= (epoch.accuracy or 0) <= 1 <= (epoch.perplexity or 1)


def test_an_lstms_perplexity_is_no_accuracy(dlbench):
    lines = {"low": "0:95.5:99,1:80.5:90", "sparse": '"0:_:600"'}
    add_tools(dlbench.folder, **{k: f"print('-t 1 -a 0.5 -I {v}')" for k, v in lines.items()})
    config = dlbench.folder / "x.config"
    config.write_text(config.read_text().replace("fc; fcn5", "rnn; lstm"))
    row = rows_of(dlbench, "--output=r.jsonl")["low"]
    assert (row["accuracy"], row["perplexity"], row["loss"]) == (None, 80.5, 90)
    assert (
        "low's loss is a training perplexity"
        in dlbench.run("report", "r.jsonl", "--verbose").stdout
    )
    for name in lines:
        assert "as perplexities" in dlbench.run("check-tool", name, "--network=lstm").stdout


def test_a_chart_keeps_perplexities_off_the_axis_of_losses():
    def row(label, listed):
        reported = parse_line(f"-t 1 -a 1 -I {listed}", "rnn")
        return replace(measured(label), kind="tool", reported=reported)

    [chart] = losses(summarise(group(row("a", "0:-:6,1:-:5"), row("b", "0:90:99,1:80:85"))))
    assert {
        panel.values.label: [point.value for own in panel.series for _, point in own.points]
        for panel in chart.panels
    } == {
        "mean training loss": [6, 5],
        "training perplexity": [99, 85],
        "validation perplexity": [90, 80],
    }
