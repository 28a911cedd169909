"""A full disk is named as the cause, and a killed run leaves nothing on it."""

import subprocess

import pytest

from tests.repositories import Repository
from tests.running import QUICK, contestant, wait_until

NET = """
import torch
Model, get_inputs = lambda: torch.nn.Linear(1024, 1024), lambda: [torch.randn(1, 1024)]
"""
BENCH = "import shop\ndef benchmark(case):\n    return shop.price"


@pytest.fixture
def temporary(dlbench, tmp_path_factory):
    contestant("torch")
    (dlbench.folder / "net.py").write_text(NET)
    (dlbench.folder / "mine.py").write_text(NET.replace("Model", "ModelNew"))
    dlbench.variables["TMPDIR"] = str(folder := tmp_path_factory.mktemp("temporary"))
    return folder


@pytest.fixture
def on_small_disk(dlbench, temporary):
    def run(size, *words):
        script = f'mount -t tmpfs -o size={size} none "$TMPDIR" && exec "$@"'
        dlbench.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        if subprocess.run([*dlbench.prefix[:3], "true"], capture_output=True).returncode:
            pytest.skip("no small disk can be mounted here")
        done = dlbench.run(*words, status=1)
        return " ".join((done.stdout + done.stderr).split())

    return run


@pytest.mark.slow
def test_judge_blames_no_reference(on_small_disk):
    text = on_small_disk("64k", "judge", "net.py", "mine.py", *QUICK)
    assert "the disk is full" in text
    assert "reference failed" not in text


def test_bisect_blames_no_commit(dlbench, on_small_disk):
    repository = Repository(dlbench.folder)
    repository.commit({"bench.py": BENCH, "shop.py": "price = int", "data": "x" * 900_000})
    repository.commit({})
    text = on_small_disk("1m", "bisect", "HEAD^", "HEAD", "--", "micro", "bench.py")
    assert "error: the disk is full" in text


@pytest.mark.slow
def test_an_export_is_not_called_unsupported(on_small_disk):
    contestant("onnxruntime")
    text = on_small_disk("2m", "macro", "net.py", "--framework=onnxruntime", *QUICK)
    assert "the disk is full" in text
    assert "unsupported" not in text


@pytest.mark.slow
@pytest.mark.parametrize("words", ["judge net.py mine.py", "macro net.py --framework=torch"])
def test_a_killed_run_leaves_no_folder(dlbench, temporary, words):
    process = dlbench.start(*words.split(), "--threads=1", "--budget=100")
    wait_until(lambda: any(path.is_file() for path in temporary.glob("dlbench-*/*/*")))
    process.kill()
    process.communicate()
    wait_until(lambda: not list(temporary.glob("dlbench-*")))
