"""Runs `--build` in the copy of a revision."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from dlbench.engine.workers.guard import Guard
from dlbench.errors import InputError
from dlbench.system import git
from dlbench.system.redaction import scrub_shell_output

_SITE_VARIABLE = "DLBENCH_SITE"
_LOG_BYTES = 1 << 16
# Run by the user's Python, of any version. The new environment sees that one's packages.
_MAKE_ENVIRONMENT = """
import glob, os, site, sys, venv
folder, packages = sys.argv[1:]
venv.create(folder, symlinks=True)
[inner] = glob.glob(glob.escape(folder) + "/lib/*/site-packages")
os.rmdir(inner)
os.symlink(packages, inner)
others = [path for path in sys.path if path in site.getsitepackages() + [site.USER_SITE]]
with open(os.path.join(packages, "_outer_environment.pth"), "w") as file:
    file.write("import site; list(map(site.addsitedir, %s))\\n" % ascii(others))
"""


def _own_environment(home: Path) -> dict[str, str]:
    """Gives the variables under which `pip install` fills the revision's site, not the user's."""
    python, folder = shutil.which("python") or shutil.which("python3"), home / "env"
    if python is None:
        return {}
    command = [python, "-c", _MAKE_ENVIRONMENT, str(folder), str(home / "site")]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{python} cannot make an environment for the build: {cause}")
    for name in ("pip", "pip3"):
        script = folder / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(f"{folder}/bin/python")} -m pip "$@"\n')
        script.chmod(0o755)
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{os.environ.get('PATH', '')}"}


def run_build(name: str, command: str, home: Path, guard: Guard) -> None:
    """Builds in `home/tree`, and lets the build install into `home/site`. Raises InputError."""
    (home / "site").mkdir()
    variables = {**guard.variables, **_own_environment(home), _SITE_VARIABLE: str(home / "site")}
    with (home / "log").open("w+b") as log:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=home / "tree",
            env={**git.without_git_variables(), **variables, "TMPDIR": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        guard.watch(process.pid)
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            guard.kill(process.pid)
            process.wait()
        if process.returncode:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_BYTES))
            output = scrub_shell_output(log.read().decode(errors="replace"), command)
            failed = f"the build of {name} failed with status {process.returncode}"
            cause = _cause_in(output, home / "tree")
            raise InputError(f"{failed}: {cause}" if cause else failed)


def _cause_in(output: str, folder: Path) -> str:
    """The first line that names an error, as a compiler's does, and the last line."""
    lines = [" ".join(line.split()) for line in output.replace(f"{folder}/", "").splitlines()]
    errors = [line for line in lines if "no space left" in line.lower()]
    errors += [line for line in lines if "error" in line.lower()]
    chosen = dict.fromkeys([*errors[:1], *[line for line in lines if line][-1:]])
    return " ... ".join(line[:200] for line in chosen)
