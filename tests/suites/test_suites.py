import json
import re
from pathlib import Path

import pytest

from dlbench.suites.shipped import shipped_suites
from tests.running import ROOT

GEMM = '[[benchmark]]\nmicro = "gemm"\n'


def test_the_shipped_suites_plan_by_name(dry_run):
    assert set(shipped_suites()) == {
        "quick",
        "deepbench",
        "batchnorm-axes",
        "models",
        "comm",
        "transformer",
    }
    for name in shipped_suites():
        rows = dry_run(name, "--framework=numpy")
        assert any(row["estimate_s"] for row in rows)
    assert "did you mean quick" in dry_run("quik")


def test_the_manuals_suite_plans(dry_run):
    manual = (ROOT / "docs/suites.md").read_text()
    Path("x.toml").write_text(re.search("```toml\n(.*?)```", manual, re.S)[1])
    rows = dry_run("x.toml")
    assert [row["label"] for row in rows] == ["usual", "passive"] * 8 + ["numpy"] * 4
    assert rows[1]["variables"] == "OMP_WAIT_POLICY=PASSIVE"


def test_spelling_and_encoding_do_not_change_the_plan(dry_run):
    Path("a.toml").write_text(GEMM + 'vendor_kernels = ["on", "off"]\nthreads = 1')
    text = '[[Benchmark]]\r\nMICRO = "GEMM"\r\nVendor-Kernels = [true, false]\r\nthreads = "1"'
    Path("b.toml").write_text(text, "utf-16")
    assert dry_run("a.toml") == dry_run("b.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GEMM + GEMM + '\n# shap\nshap = [\n"8x8x8",\n]', "7: .* did you mean shape"),
        ("[defaults]\nbudgit = 1\n" + GEMM, "2: .* did you mean budget"),
        ("[defaults]\nthreads = 0\n" + GEMM, "2: threads: 0 is less than 1"),
        ('[[benchmarks]]\nmicro = "gemm"', "1: .* did you mean benchmark"),
        ('[[benchmark]]\nmacro = "resnt"', "2: .* did you mean resnet"),
        ("[[benchmark]]\nbudget = 1", "1: a benchmark needs exactly one"),
        (GEMM + "budget = 0,5", "3: not valid TOML: write a decimal point"),
        (GEMM + "budget =\xa01", "3: not valid TOML: this line has a no-break"),
        ("```toml\n" + GEMM, "1: not valid TOML: remove Markdown's"),
        (GEMM + "budget = 1;", "3: not valid TOML: TOML has no `;`"),
        (GEMM + 'threads = "1,024"', "3: .* one number or two"),
        (GEMM + "budget = [1, 2]", "3: budget: it takes one value"),
        (GEMM + "budget = 1\nBudget = 2", "4: budget comes twice"),
        (GEMM + "seed = 1", "3: .* move it under"),
        (GEMM + "shape = [[8, 8, 8]]", "3: shape takes text or numbers"),
        (GEMM + 'framework = "toch"', "3: .* did you mean torch"),
        (GEMM + "[contestants.a]\nframework = 'numpy'\npyton = 'x'", "5: .* did you mean python"),
        (GEMM + "[contestants.numpy]\nversion = 1.10", "4: version must be text"),
        (
            GEMM + "stride = 2",
            "3: micro gemm has no key 'stride'; it is for micro conv, micro pool",
        ),
        ('[[benchmark]]\nmicro = "resnet"', "2: .* it belongs to `macro`"),
        (
            GEMM + "a" + ".a" * 20_000 + " = 1",
            "3: a key has too many dotted parts; the limit is 32",
        ),
        (GEMM + "[a" + ' . "b.c"' * 20_000 + "]", "3: a key has too many dotted parts"),
        (GEMM * 20_001, "1: there are too many benchmarks; the limit is 20,000"),
        (f"[[benchmark]]\nmacro = {['fcn5'] * 20_001}", "1: there are too many benchmarks"),
        ("suite_format = 2\nnew = 1", "1: this dlbench reads format 1"),
        (
            GEMM + f"threads = {[*range(1, 60_000)]}\ndtype = ['fp32', 'fp64']",
            "1: .* limit is 100,000",
        ),
    ],
    ids=lambda text: text[-20:],
)
def test_a_mistake_is_named_with_its_line(dry_run, text, message):
    Path("x.toml").write_text(text)
    assert re.match("x.toml:" + message, dry_run("x.toml"))


def test_dots_in_text_and_comments_are_no_key(dry_run):
    dots = "a." * 100
    Path("x.toml").write_text(f'# {dots}\ndescription = """\n{dots}\\"""{dots}"""\n{GEMM}')
    assert dry_run("x.toml", "--framework=numpy")[0]["status"] == "planned"


def test_a_config_has_the_same_limit_as_a_suite(dry_run, monkeypatch):
    monkeypatch.setattr("dlbench.suites.items._MOST_BENCHMARKS", 3)
    rows = "fc; fcn5; -1; 1; 64; 1; 64; 0.1\n" * 9
    Path("x.config").write_text(f"tools: torch\nexperiments: {{\n{rows}}}")
    assert dry_run("x.config").startswith("x.config:6: there are too many benchmarks; the limit")


def test_the_command_line_overrides_and_filters(dry_run):
    Path("x.toml").write_text(GEMM + 'shape = ["8x8x8", "9x9x9"]\ndetect = 5\n' + GEMM)
    rows = dry_run("x.toml", "--framework", "numpy", "--shape", "4x4x4", "--budget=1")
    assert [(row["shape"], row.get("repeat")) for row in rows] == [("4x4x4", None), ("4x4x4", 2)]
    assert {row["shape"] for row in dry_run("x.toml", "--filter", "gemm*9x9")} == {"9x9x9"}
    assert "did you mean --budget" in dry_run("x.toml", "--budgt", "1")
    assert dry_run("x.toml", "--threads", "0").startswith("--threads: ")


def test_a_suite_runs_with_its_contestants_own_variables_and_resumes(dlbench):
    folder = dlbench.folder / "größe"
    folder.mkdir()
    (folder / "own.py").write_text(
        "import os\n"
        "def benchmark(case):\n"
        "    assert os.environ.get('SECRET') == {'a': None, 'b': 'x; $y'}[case.label]\n"
        "    return lambda: case.n\n"
    )
    (folder / "x.toml").write_text("""
        defaults = { budget = 0.03, replicates = 2, threads = 1, output = "r.jsonl" }
        contestants.a.framework = "numpy"
        contestants.b = { framework = "numpy", env = { SECRET = "x; $y" } }
        contestants.gone = { framework = "numpy", python = "./nowhere" }
        [[benchmark]]
        micro = "own.py"
        param = { n = [1, 2] }
        [[benchmark]]
        comm = "grpc"
        framework = "a"
        size = 1024
        transport = "tcp"
    """)
    dlbench.run("run", "größe/x.toml", "--filter", "n=2", status=1)
    first = (folder / "r.jsonl").read_text()
    result = dlbench.run("run", "größe/x.toml", "--resume", "--format=jsonl", status=1)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["status"] for row in rows] == ["ok", "ok", "unavailable"] * 2 + ["ok"]
    assert [row.get("n") for row in rows[::3]] == [2, 1, None]
    assert (folder / "r.jsonl").read_text().startswith(first)
    assert (rows[1]["variables"], "$y" in first) == ("SECRET", False)
