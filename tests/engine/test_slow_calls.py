"""Each command's processes live to meet a rare slow call, and pay for their garbage.

The tests count calls, and look at no time.
"""

import gc

import pytest

import dlbench as package

LIBRARY = """
import gc, os, pathlib
import numpy as np
calls = 0

def work(x=0):
    global calls
    calls += 1
    assert gc.isenabled()
    if calls == 300:
        pathlib.Path("met").touch()
    return x + 1
"""
FILES = {
    "library.py": LIBRARY,
    "bench.py": "from library import work\nbenchmark = lambda case: work",
    "test_speed.py": "from library import work\ndef test(benchmark):\n    benchmark(work)",
    "problem.py": "import numpy as np\nreference = lambda x: x + 1\n"
    "get_inputs = lambda: [np.random.rand(9)]",
    "mine.py": "from library import work as candidate",
    "net.py": "import torch, library\nget_inputs = lambda: [torch.randn(1, 2)]\n"
    "class Model(torch.nn.Module):\n    forward = lambda self, x: library.work(x)",
}


@pytest.mark.parametrize(
    "words",
    [
        "micro bench.py --framework=a=numpy,b=numpy",
        "pytest test_speed.py --framework=a=numpy,b=numpy",
        "judge problem.py mine.py",
        pytest.param("macro net.py --framework=a=torch,b=torch", marks=pytest.mark.slow),
    ],
)
def test_a_gate_makes_300_calls_in_one_process_whatever_the_budget(dlbench, words):
    for name, text in FILES.items():
        (dlbench.folder / name).write_text(text)
    gate = ["--fail-on-regression=1e6", "--replicates=2", "--budget=0.0001"]
    dlbench.rows_of(*words.split(), *gate)
    assert (dlbench.folder / "met").exists()


def test_garbage_is_collected_while_a_callable_is_timed():
    states = set()
    package.measure(lambda: states.add(gc.isenabled()), budget=0.01)
    assert states == {True}
