import json
import subprocess
import sys
import urllib.request

import pytest

from dlbench.system.certificates import loopback_certificate
from dlbench.workloads.serving import executor
from tests.running import ROOT


class Scripted:
    """The scripted server: two plain ports, and one with TLS."""

    def __init__(self, ports, certificate):
        self.ports, self.certificate, self._count = ports, certificate, 0

    def url(self, port=0, **settings):
        """Each URL is a server of its own, with its own queue and counts."""
        self._count += 1
        path = "".join(f"/{name}={value}" for name, value in {"n": self._count, **settings}.items())
        return f"http{'s' * (port == 2)}://127.0.0.1:{self.ports[port]}{path}/v1"

    def log(self, url=None):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.ports[0]}/log") as response:
            requests = json.load(response)
        return [own for own in requests if url is None or url.endswith(f"{own['base']}/v1")]


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    files = [tmp_path_factory.mktemp("tls") / name for name in ("certificate", "key")]
    for path, text in zip(files, loopback_certificate(), strict=True):
        path.write_text(text)
    script = ROOT / "benchmarks/harness/handwritten/scripted_server.py"
    with subprocess.Popen([sys.executable, script, *files], stdout=subprocess.PIPE) as server:
        yield Scripted(server.stdout.readline().decode().split(), files[0])
        server.kill()


@pytest.fixture(autouse=True)
def _brief_probes(monkeypatch):
    monkeypatch.setattr(executor, "_PROBE_S", 0.01)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def serving(dlbench):
    """Runs the command briefly, and gives its rows."""

    def run(*words, status=(0, 2)):
        quick = ["--budget=0.05", "--replicates=2", "--format=jsonl", "--output=r.jsonl"]
        (dlbench.folder / "r.jsonl").unlink(missing_ok=True)
        count = next((n for n, word in enumerate(words) if word.startswith("--")), len(words))
        done = dlbench.run("serving", *words[:count], *quick, *words[count:], status=status)
        run.printed = done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.fixture
def unhurried(monkeypatch):
    """Other tests take the processors, which must not pass for a client that is behind."""
    from dlbench.workloads.serving import stretches

    monkeypatch.setattr(stretches, "_LEAST_LATENESS_S", 10.0)
    monkeypatch.setattr(stretches, "_BUSIEST_CLIENT", 10.0)
