import subprocess
from pathlib import Path

from tests.gpu.compiling import COMPILER


def test_the_loop_allocates_nothing(tmp_path):
    source = Path(__file__).with_name("check_no_allocation.cpp")
    subprocess.run([*COMPILER, "-o", tmp_path / "check", source], check=True)
    assert subprocess.run([tmp_path / "check"]).returncode == 0
