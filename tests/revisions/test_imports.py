"""Each revision's workers run its own code, and the user's repository is left as it was."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import uv

import dlbench as package
from tests.running import QUICK, contestant, wait_until

# The benchmark's own check fails unless each row has the code of its revision.
BENCH = """
    import shop.prices

    def benchmark(case):
        return shop.prices.price

    def expected(case):
        return {"main": 1, ".": 2}[case.label]
"""
BOTH = ["--revision", "main,."]


def prices(value):
    return f"def price():\n    return {value}\n"


def with_edit(repository, folder="", bench=BENCH, **others):
    files = {f"{folder}shop/__init__.py": "", f"{folder}shop/prices.py": prices(1)}
    head = repository.commit({**files, "bench.py": "raise SystemExit('too old')", **others})
    repository.write({f"{folder}shop/prices.py": prices(2), "bench.py": bench})
    return head


@pytest.mark.parametrize("folder", ["", "src/", "packages/shop/code/"])
def test_each_row_imports_its_revision_and_nothing_is_touched(dlbench, repository, folder):
    head = with_edit(repository, folder)
    if folder.startswith("packages"):
        dlbench.variables["PYTHONPATH"] = str(repository.folder / folder)
    repository.git("stash", "list")
    os.utime(repository.folder / ".gitignore", (1, 1))  # `git status` would rewrite the index.
    before = repository.state()
    old, new = dlbench.rows("bench.py", *BOTH)
    assert (old["label"], old["revision"], old["verified"]) == ("main", head, True)
    assert (new["label"], new["verified"], new["agrees"]) == (".", True, False)
    assert new["revision"].startswith(f"{head}+")
    assert repository.state() == before
    assert not list(repository.temporary.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("editable", [["--editable"], []], ids=["editable", "copied"])
def test_an_installed_package_and_a_child_process(dlbench, repository, tmp_path, editable):
    """Its folder has another name, which makes setuptools install a finder of its own."""
    folder = "code" if editable else "src/shop"
    setup = (
        f"import setuptools as s\ns.setup(packages=['shop'], package_dir={{'shop': '{folder}'}})"
    )
    repository.commit(
        {"setup.py": setup, f"{folder}/__init__.py": "", f"{folder}/prices.py": prices(1)}
    )
    child = """
    import subprocess, sys
    code = "import shop.prices as p; print(p.price())"
    told = subprocess.check_output([sys.executable, "-Pc", code])
    assert int(told) == shop.prices.price()
    """
    repository.write({f"{folder}/prices.py": prices(2), "bench.py": BENCH + child})
    home, run = tmp_path / "env", [uv.find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*run, "venv", "--python", sys.executable, home], check=True)
    install = ["pip", "install", "--python", home, "numpy", *editable, repository.folder]
    subprocess.run([*run, *install], check=True)
    rows = dlbench.rows("bench.py", *BOTH, f"--framework=numpy@{home}")
    assert [row["verified"] for row in rows] == [True, True]


def test_a_build_is_made_in_each_checkout(dlbench, repository):
    loads = "import ctypes, os\nprice = ctypes.CDLL(os.path.dirname(__file__) + '/price.so').price"
    source = "int price(void) {{ return {}; }}".format
    repository.commit({"shop/__init__.py": "", "shop/prices.py": loads, "price.c": source(1)})
    repository.git("tag", "v1.2")
    repository.write({"price.c": source(2), "bench.py": BENCH})
    before = repository.state()
    build = "git describe --tags | grep v1.2 && cc -shared -fPIC price.c -o shop/price.so"
    rows = dlbench.rows("bench.py", *BOTH, "--build", build)
    assert [row["verified"] for row in rows] == [True, True]
    assert repository.state() == before


def test_what_a_build_installs_comes_first(dlbench, repository):
    with_edit(repository, "src/", **{"src/shop/__init__.py": "from . import generated"})
    assert all("generated" in row["reason"] for row in dlbench.rows("bench.py", *BOTH, status=1))
    build = 'cp -r src/shop "$DLBENCH_SITE" && touch "$DLBENCH_SITE/shop/generated.py"'
    assert all(row["verified"] for row in dlbench.rows("bench.py", *BOTH, "--build", build))


def test_a_submodule_is_at_the_commit_that_the_revision_pins(dlbench, repository, new_repository):
    inner = new_repository("inner")
    inner.commit({"__init__.py": "", "prices.py": prices(1)})
    repository.git("submodule", "add", str(inner.folder), "shop")
    repository.commit({})
    repository.write({"shop/prices.py": prices(2), "bench.py": BENCH})
    assert all(row["verified"] for row in dlbench.rows("bench.py", *BOTH))


@pytest.mark.parametrize(
    ("imports", "statuses", "words"),
    [
        ("", ["unsupported"] * 2, "imports nothing from this revision"),
        ("import shop, new", ["crash", "ok"], "this revision has no module new"),
        (
            """import shop, sys, importlib.machinery as m
m.SourceFileLoader("p", __file__.replace("bench", "shop/prices")).load_module()""",
            ["wrong-result"] * 2,
            "loaded shop/prices.py from the working tree",
        ),
    ],
    ids=["nothing", "new module", "by path"],
)
def test_the_working_tree_is_never_set_against_itself(
    dlbench, repository, imports, statuses, words
):
    with_edit(repository, bench=f"{imports}\ndef benchmark(case):\n    return int")
    repository.write({"new.py": ""})
    rows = dlbench.rows("bench.py", *BOTH, status=2 if words.startswith("imports") else 1)
    assert [row["status"] for row in rows] == statuses
    assert words in rows[0]["reason"]


def test_results_are_compared_in_a_suite(dlbench, repository):
    bench = """
        import os, numpy as np, shop.prices

        class Own:
            def __init__(self):
                self.parts = {(1, 2): [b"x", {3, 4}, 10**5000, np.random.rand(3)]}

        def benchmark(case):
            calls = {"same": Own, "other": shop.prices.price, "random": os.getpid}
            return calls.get(case.returns, lambda: None)
    """
    with_edit(repository, bench=bench)
    suite = """
        [defaults]
        revision = ["main", "."]
        [[benchmark]]
        micro = "bench.py"
        param = { returns = ["same", "other", "random", "none"] }
        [[benchmark]]
        comm = "grpc"
        size = "1KiB"
        transport = "tcp"
    """
    repository.write({"suite.toml": suite})
    results = dlbench.run(
        "run", "suite.toml", *QUICK, "--replicates=2", "--verbose", "--output=results/a.jsonl"
    )
    rows = package.load(repository.folder / "results/a.jsonl")
    assert [row["agrees"] for row in rows[1:8:2]] == [True, False, None, None]
    assert [row["status"] for row in rows[8:]] == ["unsupported"] * 2
    text = " ".join(results.stdout.split())
    assert "differs from that of 'main': it returned 2 instead of 1" in text
    assert "it changes from one process to the next" in text
    assert "its workers imported shop from it" in text
    repository.write({"shop/prices.py": prices(3)})
    again = ["run", "suite.toml", *QUICK, "--output=results/a.jsonl", "--resume"]
    assert "the revision '.' has changed" in dlbench.refusal(*again)


@pytest.mark.slow
def test_a_model_has_a_reference_and_an_export_for_each_revision(dlbench, repository):
    contestant("torch"), contestant("onnxruntime")
    layer = "from torch import nn\nModel = lambda: nn.Sequential(nn.Linear(8, 8), nn.{}())"
    repository.commit({"layers.py": layer.format("ReLU")})
    net = (
        "import torch\nfrom layers import Model\ndef get_inputs():\n    return [torch.randn(2, 8)]"
    )
    repository.write({"layers.py": layer.format("Tanh"), "net.py": net})
    rows = dlbench.rows_of("macro", "net.py", *BOTH, "--framework=torch,onnxruntime")
    assert [(row["label"], row["verified"], row["agrees"]) for row in rows] == [
        ("torch at main", True, None),
        ("torch at .", True, False),
        ("onnxruntime at main", True, None),
        ("onnxruntime at .", True, False),
    ]


def test_refusals(dlbench, repository, tmp_path):
    with_edit(repository)
    repository.commit({})

    def refusal(revisions, *words):
        return dlbench.refusal("micro", "bench.py", "--revision", revisions, *words)

    assert "has no revision 'mian'" in refusal("mian,.")
    assert "has no revision '--all'" in refusal("main", "--revision=--all")
    assert "no range" in refusal("main..HEAD")
    assert "comes twice" in refusal("main,main")
    assert "one contestant has no baseline" in refusal("main", "--fail-on-regression=5")
    assert "needs --revision" in dlbench.refusal("micro", "bench.py", "--build=make")
    assert "can import from a revision" in dlbench.refusal("comm", "grpc", *BOTH)
    repository.commit({"build.sh": "echo a.c:1: error: no; exit 3"})
    failed = dlbench.run("micro", "bench.py", *BOTH, "--build=sh build.sh", status=2)
    assert failed.stderr.endswith("the build of main failed with status 3: a.c:1: error: no\n")
    assert not (repository.folder / "results").exists()
    assert not list(repository.temporary.iterdir())
    repository.git(
        "clone", "--quiet", "--depth=1", repository.folder.as_uri(), tmp_path / "shallow"
    )
    dlbench.folder = tmp_path / "shallow"
    assert "shallow clone; run `git fetch --unshallow`" in refusal("HEAD~1,HEAD")
    dlbench.folder = tmp_path
    (tmp_path / "bench.py").write_text("benchmark = int")
    assert "is not in a git repository" in refusal("main,.")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing(dlbench, repository, tmp_path, number):
    with_edit(repository)
    mark = tmp_path / "pid"
    build = f"--build=sleep 600 & echo $! > {mark}.new; mv {mark}.new {mark}; wait"
    process = dlbench.start("micro", "bench.py", *BOTH, build)
    wait_until(mark.exists)
    sleeper = psutil.Process(int(mark.read_text()))
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not list(repository.temporary.iterdir()))
    wait_until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE)
