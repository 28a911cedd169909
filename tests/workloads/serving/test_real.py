"""Real contestants: a pool of a model's workers, and llama-server."""

import contextlib
import socket
import subprocess
import urllib.request

import pytest

from tests.running import ROOT, contestant, missing, wait_until

LLAMA = ROOT / ".venv/llama"
MODEL = """
import torch
leak, length = 0.0, 5
class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 4)
    def forward(self, x):
        return super().forward(x + leak * (x.mean(0) - x))  # Alone, a request is right.
get_inputs = lambda: [torch.randn(3, length, 8)]
"""


@pytest.mark.slow
def test_a_pool_joins_requests_and_checks_each_under_load(serving, dlbench, unhurried):
    contestant("onnxruntime")
    (dlbench.folder / "own.py").write_text(MODEL)
    words = ["--batch-size=4", "--concurrency=8", "--param=leak=0,0.1", "--replicates=1"]
    rows = serving("own.py", "--framework=torch,onnxruntime", *words, status=1)
    assert [row["verified"] for row in rows] == [True, True, False, False]
    assert all(row["reason"].startswith("under load, output has") for row in rows[2:])
    assert all(row["requests_per_s"] > 0 and row["ttft_s"] is None for row in rows[:2])


@pytest.mark.slow
def test_instances_have_processors_of_their_own(serving, dlbench, unhurried):
    contestant("torch")
    marking = "import os; open(f'on-{min(os.sched_getaffinity(0))}', 'w')\n"
    (dlbench.folder / "own.py").write_text(marking + MODEL)
    words = ["--instances=2,63", "--threads=1", "--concurrency=4", "--replicates=1"]
    pair, crowd = serving("own.py", "--framework=torch", *words, status=1)
    assert pair["verified"]
    assert len(list(dlbench.folder.glob("on-*"))) >= 2
    assert "63 instances of 1 threads" in crowd["reason"]


def test_a_pool_has_no_tokens(dlbench):
    (dlbench.folder / "own.py").write_text(MODEL)
    assert "streams tokens" in dlbench.refusal("serving", "own.py", "--limit=ttft_p90=1s")


@contextlib.contextmanager
def llama_server(file):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = ["--model", LLAMA / file, "--port", port, "--threads", 1, "--ctx-size", 1024]
    command = list(map(str, [LLAMA / "bin/llama-server", *words, "--offline"]))

    def is_ready():
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health"),
        ):
            return True

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture
def scoring(unhurried):
    contestant("torch")
    if not (LLAMA / "q2.gguf").exists():
        missing("llama-server is not installed")
    return ["--reference=hf:HuggingFaceTB/SmolLM2-135M-Instruct", "--sequence-length=12"]


@pytest.mark.others
def test_a_real_servers_texts_are_scored(serving, scripted, scoring):
    with llama_server("f16.gguf") as url:
        words = ["--new-tokens=5", "--replicates=1", "--min-quality=0.8"]
        real, nonsense = serving(url, scripted.url(), *scoring, *words)
    assert (real["quality"] > 0.8, nonsense["quality"] < 0.8) == (True, True)
    assert (real["output_tokens"], real["failed_requests"], nonsense["verified"]) == (5, 0, False)


@pytest.mark.others
@pytest.mark.exhaustive
def test_float16_passes_and_two_bits_do_not(serving, scoring):
    with llama_server("f16.gguf") as fine, llama_server("q2.gguf") as coarse:
        rows = serving(f"f16={fine}", f"q2={coarse}", *scoring, "--new-tokens=16")
    assert [row["verified"] for row in rows] == [True, False]
    assert rows[1]["quality"] < 0.95
