import os
import resource
import signal

import psutil
import pytest

import dlbench as package
from tests.running import QUICK, wait_until

SHAPES = "8x8x8,13x8x8,16x8x8"


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def resume_and_check(dlbench, command, path):
    before = path.read_bytes()
    assert [row["status"] for row in package.load(path)] == ["ok"]
    dlbench.run(*command, "--resume")
    assert path.read_bytes().startswith(before)
    assert [(row["shape"], row["status"]) for row in package.load(path)] == [
        (shape, "ok") for shape in SHAPES.split(",")
    ]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_an_ended_run_keeps_its_cases_and_leaves_no_worker(dlbench, number, status):
    stuck = dlbench.numpy_with(
        """
        if a.shape[0] == 13 and not os.path.exists("stuck"):
            open("stuck", "w").close()
            ctypes.PyDLL(None).sleep(1000)
        """
    )
    command = ["micro", "gemm", *QUICK, "--shape", SHAPES, "--framework", stuck]
    process = dlbench.start(
        *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until((dlbench.folder / "stuck").exists)
    workers = psutil.Process(process.pid).children(recursive=True)
    assert sum(worker.status() == psutil.STATUS_STOPPED for worker in workers) == len(workers) - 1
    [path] = (dlbench.folder / "results").iterdir()
    assert "another dlbench" in dlbench.refusal(*command, "--resume")

    process.send_signal(number)
    stdout, stderr = process.communicate()
    assert process.returncode == status
    assert "Traceback" not in stderr
    assert number == signal.SIGKILL or ("8x8x8" in stdout and "--resume" in stderr)
    wait_until(lambda: all(map(is_gone, workers)), 20)
    resume_and_check(dlbench, command, path)


def test_a_full_disk_keeps_the_finished_cases(dlbench):
    command = ["micro", "gemm", *QUICK, "--shape", SHAPES, "--framework", "numpy", "--output"]
    dlbench.run(*command, "whole.jsonl")
    header, first, *_ = map(len, (dlbench.folder / "whole.jsonl").read_bytes().splitlines())
    room = header + first * 3 // 2

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = dlbench.run(*command, "cut.jsonl", status=1, preexec_fn=limit_files)
    assert "cut.jsonl: cannot be written" in result.stderr
    resume_and_check(dlbench, [*command, "cut.jsonl"], dlbench.folder / "cut.jsonl")


def test_resume_replaces_a_torn_line_and_refuses_another_run(dlbench):
    command = ["micro", "gemm", *QUICK, "--shape", SHAPES, "--output", "r.jsonl", "--framework"]
    dlbench.run(*command, "numpy")
    path = dlbench.folder / "r.jsonl"
    os.truncate(path, path.stat().st_size - 50)
    torn = path.read_bytes()
    with pytest.warns(UserWarning, match="r.jsonl:4: .* cut short"):
        assert len(package.load(path)) == 2
    assert "already exists" in dlbench.refusal(*command, "numpy")
    assert "other cases or contestants" in dlbench.refusal(*command, "x=numpy", "--resume")
    assert "seed" in dlbench.refusal(*command, "numpy", "--resume", "--seed=5")
    assert path.read_bytes() == torn
    dlbench.run(*command, "numpy", "--resume")
    assert len(package.load(path)) == 3
