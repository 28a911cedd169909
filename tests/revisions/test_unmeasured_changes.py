"""A gate passes no change that it did not run, and no other result."""

import os

import pytest

import dlbench as package
from dlbench.system.compiled_code import digest_build_inputs
from tests.running import QUICK, contestant

BENCH = "import shop\ndef benchmark(case):\n    return shop.price"
BOTH = ["--revision", "main,."]
GATE = [*BOTH, "--fail-on-regression=1e6", "--replicates=2"]  # No time can fail it.
LOADS = "import ctypes, os\nprice = ctypes.CDLL(os.path.dirname(__file__) + '/price.so').price"
SOURCE = "int price(void) {{ return {}; }}".format
NET = """
    import torch
    get_inputs = lambda: [torch.randn(2, 8)]
    Model = lambda: torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range({})))
""".format


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_library_that_is_newer_than_its_source_is_built_anew(dlbench, repository, is_tracked):
    makefile = "price.so: price.c\n\tcc -shared -fPIC price.c -o price.so"
    files = {".gitignore": "results", "shop.py": LOADS, "price.c": SOURCE(1), "Makefile": makefile}
    repository.commit(files)
    assert os.system(f"make --silent -C '{repository.folder}'") == 0
    if is_tracked:
        repository.commit({})
    expected = '\nexpected = lambda case: {"main": 1, ".": 2}[case.label]'
    repository.write({"price.c": SOURCE(2), "bench.py": BENCH + expected})
    os.utime(repository.folder / "price.c", (1.5e9, 1.5e9))
    assert all(row["verified"] for row in dlbench.rows("bench.py", *BOTH, "--build=make"))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("src/a.inl", "k.cu", "lib.rs", "src/table.txt", "setup.py")),
        *((name, False) for name in ("notes.txt", "shop.py", "docs/Makefile")),
    ],
)
def test_what_goes_into_compiled_code(repository, name, counts):
    repository.write({"src/a.c": '#include "table.txt"', name: "old"})
    before = digest_build_inputs(repository.folder)
    repository.write({name: "new"})
    assert (digest_build_inputs(repository.folder) != before) == counts


def test_a_change_to_compiled_code_needs_a_build(dlbench, repository, new_repository):
    inner = new_repository("inner")
    inner.commit({"fast.inl": "int a;", "other.c": ""})
    repository.git("submodule", "add", str(inner.folder), "vendor")
    repository.commit({"shop.py": "price = int", "bench.py": BENCH})
    repository.write({"vendor/fast.inl": "int b;"})
    line = dlbench.refusal("micro", "bench.py", *QUICK, *GATE)
    assert "'.' changes compiled code (vendor/fast.inl), and there is no --build" in line
    idle = dlbench.run("micro", "bench.py", *QUICK, *GATE, "--build=echo done", status=2)
    assert "--build left nothing compiled" in idle.stderr
    assert dlbench.rows("bench.py", *BOTH)[1]["verdict"] is None
    assert dlbench.rows("bench.py", *GATE, "--build=true")[1]["regression"] is False


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("np.ones(3)", "np.full(3, np.nan)", "NaN"),
        ("np.ones(3)", "None", "None"),
        ("np.ones(3)", "np.ones(3) * (next(calls) < 1)", "after its timed calls"),
        ("np.random.default_rng().random(3)", "np.full(3, np.nan)", "NaN"),
        ("np.ones(3 << 20, 'u1')", "np.append(np.ones((3 << 20) - 1, 'u1'), b[:1])", "sums"),
    ],
    ids=["nan", "nothing", "later", "random", "one of millions"],
)
def test_another_result_fails_the_gate(dlbench, repository, old, new, words):
    shop = "import itertools, numpy as np\ncalls, b = itertools.count(), np.zeros(1, 'u1')\n"
    repository.commit({"shop.py": f"{shop}price = lambda: {old}", "bench.py": BENCH})
    repository.write({"shop.py": f"{shop}price = lambda: {new}"})
    done = dlbench.run("micro", "bench.py", *QUICK, *GATE, "--output=results/a.jsonl", status=1)
    row = package.load(repository.folder / "results/a.jsonl")[1]
    assert (row["agrees"], row["verdict"], row["regression"]) == (False, None, True)
    assert words in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("made", "old", "new"),
    [
        ("lambda: (np.array([2, 1]),), shop.work", "x.sort() or 2", "2"),
        ("lambda: shop.work(x)", "x.fill(1)", "None"),
        ("lambda: shop.work(x)", "{'value': 1, 'pid': getpid()}", "{'value': 2, 'pid': getpid()}"),
        ("lambda: shop.work(x)", "BytesIO(b'a')", "BytesIO()"),
        ("lambda: shop.work(x)", "ma.array(x, mask=[0, 1])", "ma.array(x, mask=[1, 0])"),
    ],
    ids=["arguments", "buffer", "partly random", "stream", "mask"],
)
def test_so_does_one_that_is_less_plain(dlbench, repository, made, old, new):
    bench = f"import numpy as np, shop\ndef benchmark(case):\n  x = np.zeros(2)\n  return {made}"
    shop = "from io import BytesIO\nfrom numpy import ma\nfrom os import getpid\nwork = lambda x: "
    repository.commit({"shop.py": shop + old, "bench.py": bench})
    repository.write({"shop.py": shop + new})
    assert dlbench.rows("bench.py", *GATE, status=1)[1]["agrees"] is False


def test_a_build_must_make_the_library_that_changed(dlbench, repository):
    sources = {"a.c": "int main() {}", "b.c": "int main() {}", "libb.so": "", ".gitignore": ""}
    repository.commit({**sources, "shop.py": "price = int", "bench.py": BENCH})
    repository.write({"b.c": "int main() { return 0; }"})
    done = dlbench.run("micro", "bench.py", *QUICK, *GATE, "--build=cc a.c -o a", status=2)
    assert "changes compiled code (b.c)" in done.stderr
    assert dlbench.rows("bench.py", *GATE, "--build=cc b.c -o b")[1]["regression"] is False


def test_each_revision_has_its_own_cache_for_what_it_compiles(dlbench, repository, tmp_path):
    shop = """
        import ctypes, os
        library = os.environ["XDG_CACHE_HOME"] + "/price.so"
        assert os.path.exists(library) or not os.system(f"cc -shared price.c -o '{library}'")
        price = ctypes.CDLL(library).price
    """
    dlbench.variables["XDG_CACHE_HOME"] = str(tmp_path)
    repository.commit({"shop.py": shop, "price.c": SOURCE(1), "bench.py": BENCH})
    repository.write({"price.c": SOURCE(2)})
    assert dlbench.rows("bench.py", *BOTH, "--build=true")[1]["agrees"] is False


def test_another_result_can_be_allowed(dlbench, repository):
    repository.commit({"shop.py": "price = lambda: 1", "bench.py": BENCH})
    repository.write({"shop.py": "price = lambda: 2"})
    row = dlbench.rows("bench.py", *GATE, "--results=may-differ")[1]
    assert (row["agrees"], row["regression"]) == (False, False)
    assert row["verdict"]


def test_a_row_that_has_lost_its_time_fails_the_gate(dlbench, repository):
    repository.commit({"shop.py": "price = int", "bench.py": BENCH})
    repository.write({"shop.py": "def price():\n    raise NotImplementedError"})
    row = dlbench.rows("bench.py", *GATE, status=1)[1]
    assert (row["status"], row["regression"]) == ("unsupported", True)


def test_a_changed_file_that_is_read_from_the_working_tree_is_not_timed(dlbench, repository):
    bench = f"{BENCH}\nopen(__file__.replace('bench.py', 'settings.json')).close()"
    repository.commit({"shop.py": "price = int", "bench.py": bench, "settings.json": "1"})
    repository.write({"settings.json": "2"})
    old, _ = dlbench.rows("bench.py", *GATE, status=2)
    assert old["status"] == "unavailable"
    assert "it read settings.json from the working tree" in old["reason"]


@pytest.mark.slow
def test_a_models_file_comes_from_the_revision(dlbench, repository):
    contestant("torch")
    repository.commit({"net.py": NET(1)})
    repository.write({"net.py": NET(4)})
    assert [row["parameters"] for row in dlbench.rows_of("macro", "net.py", *BOTH)] == [72, 288]


@pytest.mark.slow
def test_so_does_an_onnx_file(dlbench, repository):
    contestant("onnxruntime")
    from onnx import parser, save

    def write(operator):
        head = '<ir_version: 8, opset_import: ["" : 17]> net (float[2, 8] x) => (float[2, 8] y)'
        save(parser.parse_model(f"{head} {{ y = {operator}(x) }}"), repository.folder / "net.onnx")

    write("Relu")
    repository.commit({})
    write("Tanh")
    rows = dlbench.rows_of("macro", "net.onnx", *BOTH, "--framework=onnxruntime")
    assert [(row["verified"], row["agrees"]) for row in rows] == [(True, None), (True, False)]
