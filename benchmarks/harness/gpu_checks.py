"""Builds dlbench without a network, and runs every check that needs a GPU, within 8 minutes.

    python benchmarks/harness/gpu_checks.py --fetch WHEELS    # where there is a network
    python benchmarks/harness/gpu_checks.py --wheels WHEELS   # on the machine with the GPU

That machine needs Python 3.11 or later, a C++ compiler, CMake, pybind11, NumPy, SciPy and the
frameworks. Nothing is installed: the build, and the wheels that it lacks, go to a temporary folder.
This file needs only the standard library.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# What the checks import, by module. The rest of dlbench's dependencies serve other commands.
SMALL = {
    "chardet": "chardet",
    "msgspec": "msgspec",
    "packaging": "packaging",
    "psutil": "psutil",
    "pynvml": "nvidia-ml-py",
    "rich": "rich",
    "threadpoolctl": "threadpoolctl",
}
LAST_CASE_S = 30  # Left for the case that is running when the time is up.
CHECKS = """
import sys
from dlbench.cli import guarded
from dlbench.cli.commands.doctor import check_gpu
ordinal, seconds, *frameworks = sys.argv[1:]
sys.exit(guarded(lambda _: check_gpu(int(ordinal), frameworks, float(seconds)), []))
"""


def quietly(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed: {' '.join(done.args)}")
    return done.stdout.strip()


def pip(*words):
    quietly(sys.executable, "-m", "pip", *words, "--disable-pip-version-check")


def fetch(folder, python):
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 28)]
    target = [f"--python-version={python}", "--only-binary=:all:", *platforms]
    pip("download", *target, "--dest", folder, *SMALL.values())
    size = sum(path.stat().st_size for path in folder.glob("*.whl"))
    print(f"{folder} has {size / 1e6:.1f} MB of wheels for Python {python}")


def build(site, wheels):
    """By CMake alone, since pip would insist on the pinned versions of the build's tools."""
    if lacking := [name for module, name in SMALL.items() if not importlib.util.find_spec(module)]:
        if wheels is None:
            sys.exit(f"this Python lacks {', '.join(lacking)}; see --fetch and --wheels")
        pip("install", "--no-index", "--find-links", wheels, "--target", site, *lacking)
    shutil.copytree(ROOT / "dlbench", site / "dlbench", ignore=shutil.ignore_patterns("*.so"))
    tools = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    cmake, folder = shutil.which("cmake", path=tools) or sys.exit("no cmake"), site / "build"
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": quietly(sys.executable, "-m", "pybind11", "--cmakedir"),
    }
    quietly(
        cmake,
        "-S",
        ROOT,
        "-B",
        folder,
        *(f"-D{key}={setting}" for key, setting in settings.items()),
    )
    quietly(cmake, "--build", folder, "--parallel", os.cpu_count())
    quietly(cmake, "--install", folder, "--prefix", site)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--fetch", type=Path, metavar="WHEELS", help="only download the wheels")
    parser.add_argument("--python", default="3.12", help="the version to fetch them for")
    parser.add_argument("--wheels", type=Path)
    parser.add_argument("--gpu", default="0", metavar="N")
    parser.add_argument("--framework", nargs="*", default=[])
    parser.add_argument("--seconds", type=float, default=470, help="the limit, with the build")
    asked = parser.parse_args()
    if asked.fetch:
        return fetch(asked.fetch, asked.python)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="dlbench-") as folder:
        build(Path(folder), asked.wheels)
        print(f"Built in {time.monotonic() - began:.0f} s.", flush=True)
        left_s = asked.seconds - (time.monotonic() - began)
        words = [asked.gpu, str(max(1, left_s - LAST_CASE_S)), *asked.framework]
        variables = {**os.environ, "PYTHONUNBUFFERED": "1"}
        try:  # The folder comes first on the path. Workers end with this process.
            command = [sys.executable, "-c", CHECKS, *words]
            return subprocess.run(command, cwd=folder, env=variables, timeout=left_s).returncode
        except subprocess.TimeoutExpired:
            return "the time is up, and the rest was not checked"


if __name__ == "__main__":
    sys.exit(main())
