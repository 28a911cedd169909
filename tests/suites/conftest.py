import json

import pytest

from dlbench.cli import main


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capsys):
    """Plans in this process, in an empty folder and home. Gives the rows, or the one error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def plan(file, *words):
        status = main(["run", str(file), "--dry-run", "--format=jsonl", *words])
        out, err = capsys.readouterr()
        if status:
            [line] = err.splitlines()
            assert (status, out) == (2, "")
            return line.removeprefix("dlbench: error: ")
        return [json.loads(line) for line in out.splitlines()]

    return plan
