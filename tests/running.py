"""Runs the real command line, and makes interpreters in which something is broken."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from dlbench.engine import contestants

ROOT = Path(__file__).parent.parent
QUICK = ["--budget", "0.03", "--threads", "1"]


def missing(reason):
    """In CI nothing may be skipped for want of an install."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def contestant(name):
    for found in contestants.discover()[0]:
        if found.framework == name:
            return found
    return missing(f"{name} is not installed")


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Dlbench:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {}
        self.prefix = []
        self._started = []

    def start(self, *words, **options):
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "dlbench", *map(str, words)],
            cwd=self.folder,
            env={**os.environ, **self.variables},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )
        self._started.append(process)
        return process

    def run(self, *words, status=0, **options):
        process = self.start(*words, **options)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def rows(self, kernel, *words, status=0):
        return self.rows_of("micro", kernel, *words, status=status)

    def rows_of(self, command, name, *words, status=0):
        quick = QUICK[:2] if "--threads" in words else QUICK
        result = self.run(command, name, *quick, "--format", "jsonl", *words, status=status)
        self.stderr = result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refusal(self, *words):
        """The one line that bad input gets."""
        result = self.run(*words, status=2)
        assert result.stdout == ""
        [line] = result.stderr.splitlines()
        return line

    def python_with(self, code, python=sys.executable):
        """An interpreter that runs `code` before anything else."""
        folder = self.folder / f"python{len(list(self.folder.glob('python*')))}"
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(textwrap.dedent(code))
        script = folder / "python"
        path, python = shlex.quote(str(folder)), shlex.quote(python)
        script.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {python} "$@"\n')
        script.chmod(0o755)
        return script

    def numpy_with(self, body):
        """A NumPy whose matmul(a, b, out) is `body`. It may use `real` and `calls`."""
        code = (
            "import ctypes, os, signal, sys, time, numpy as np\n"
            "real, calls = np.matmul, 0\n"
            "def matmul(a, b, out=None):\n"
            "    global calls\n"
            "    calls += 1\n"
            f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            "    return real(a, b, out=out)\n"
            "np.matmul = matmul\n"
        )
        return f"numpy@{self.python_with(code)}"

    def end_started(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()
