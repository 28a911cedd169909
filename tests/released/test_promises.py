"""The two promises: what was written with a release, or against it, keeps working.

Each folder here was made by record.py, with that release installed. Stored files are held to every
release, and programs to the latest one's manual, less what the changelog lists. The tables, in
printed/*.txt and *.md, are what `--verbose` must still print. They are amended where a later
version corrects a figure or a note.
"""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dlbench import load
from dlbench.results.collection import read_source
from dlbench.system.machine import describe_machine
from tests.released import record
from tests.running import contestant

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/inputs"))
LATEST = Path(__file__).with_name("ffeb3ad")
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def each(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    ids = [f"{path.parents[1].name}-{path.name.removesuffix('.gz')}" for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


def text_of(path):
    return gzip.decompress(path.read_bytes()).decode()


def unpack(path, folder):
    (folder / path.stem).write_text(text_of(path))
    return folder / path.stem


def as_usual(text):
    """A transfer's default allocator is the stock one; in 8eb7e75 it was `usual`."""
    return text.replace("/allocator=stock", "").replace(
        '"allocator": "stock"', '"allocator": "usual"'
    )


def corrected(old):
    """Drops the parts of a call that outlast it, and the ends of an interval that has none."""
    for name in ("ratio", "anchor_ratio"):
        if old.get(f"{name}_high") == 1e308:
            old = {**old, f"{name}_low": None, f"{name}_high": None}
    parts = ["serialise", "transfer", "deserialise", "compute", "communication", "waiting"]
    times_s = {f"{part}_s": old.get(f"{part}_s") or 0 for part in parts}
    wrong = max(times_s.values()) > (old.get("time_s") or 0)
    return {key: value for key, value in old.items() if not (wrong and key in times_s)}


def assert_kept(now, then):
    """A later version may add columns."""
    assert len(now) == len(then)
    for new, old in zip(now, map(corrected, then), strict=True):
        if (new["kind"], new["benchmark"]) == ("script", "grpc"):
            # By its name alone, 8eb7e75 took this file for a transfer, and gave it empty columns.
            old = {key: value for key, value in old.items() if key in new or value is not None}
        assert [key for key in new if key in old] == list(old)
        for key, value in old.items():
            assert new[key] == (
                pytest.approx(value, 1e-9, 0) if isinstance(value, float) else value
            ), key


@pytest.mark.contention
@each("results/*")
def test_a_result_file_gives_the_same_rows_and_tables(dlbench, path):
    file, printed = unpack(path, dlbench.folder), path.parents[1] / "printed"
    assert_kept(load(file), list(map(json.loads, text_of(printed / path.name).splitlines())))
    for form, suffix in {"table": "txt", "markdown": "md"}.items():
        then = (printed / f"{file.stem}.{suffix}").read_text().splitlines()
        now = dlbench.run("report", file, "--format", form, "--verbose").stdout.splitlines()
        assert [line for line in then if line not in now] == []


def test_the_kinds_of_rows_that_record_none_are_inferred(tmp_path):
    folder = Path(__file__).with_name("8eb7e75") / "results"
    found = {
        path.name.partition(".")[0]: [
            *dict.fromkeys(
                row.kind for row in read_source(unpack(path, tmp_path), pytest.fail).rows
            )
        ]
        for path in folder.iterdir()
    }
    assert found == {
        **{name: ["kernel"] for name in ("kernel", "axes", "versus")},
        **{name: ["model"] for name in ("model", "training", "ranks")},
        **{name: [name] for name in ("transfer", "allreduce", "script")},
        "unverified": ["script"],
        "explain": ["model", "kernel"],
        "tool": ["model", "tool"],
        "suite": ["kernel", "model"],
        "refused": ["kernel", "script", "model", "allreduce", "transfer"],
    }


@each("results/*")
def test_its_command_still_plans_the_cases_that_a_result_file_has(dlbench, path):
    for name in ("torch", "tensorflow", "mxnet"):
        contestant(name)
    record.prepare(path.parents[1], dlbench.folder)
    file, machine = unpack(path, dlbench.folder), describe_machine()
    first, *groups = file.read_text().splitlines()
    header = json.loads(first)
    header["machine"].update(cpu=machine.cpu, architecture=machine.architecture)
    file.write_text("\n".join([json.dumps(header), *groups, ""]))
    failed = any(row["status"] not in ("ok", "unsupported") for row in load(file))
    if any(row.get("allocator") == "usual" for row in load(file)):
        assert "other cases" in dlbench.refusal(*header["command"], "--resume")
        return  # That mix of allocators is no longer measured.
    result = dlbench.run(*header["command"], "--resume", status=int(failed))
    assert f"has {len(groups)} of {len(groups)} groups" in result.stderr


@each("plans/*")
def test_a_suite_or_a_config_keeps_its_plan(dlbench, path):
    record.prepare(path.parents[1], dlbench.folder)
    result = dlbench.run(*record.plan_words(Path(path.name.removesuffix(".json.gz"))))
    printed = as_usual(result.stdout) if path.parents[1].name == "8eb7e75" else result.stdout
    assert_kept(record.planned(printed), json.loads(text_of(path)))


def test_a_program_that_uses_every_public_name_prints_the_same(tmp_path):
    record.prepare(LATEST, tmp_path)
    printed = subprocess.check_output([sys.executable, "program.py"], cwd=tmp_path, text=True)
    # As the changelog says, a ratio has no interval on a busy machine.
    printed = printed.replace("'NoneType', 'NoneType', 'str'", "'float', 'float', 'str'")
    assert printed == (LATEST / "printed/program.txt").read_text()


@pytest.mark.slow
def test_each_option_of_the_manual_is_still_taken_or_is_in_the_changelog(dlbench):
    record.prepare(LATEST, dlbench.folder)
    listed = set(re.findall(r"`(--[a-z-]+)` is gone", CHANGELOG.read_text()))
    for line in (LATEST / "printed/options.txt").read_text().splitlines():
        command, _, options = line.partition(":")
        taken = record.options_of(command, dlbench.folder)
        assert set(options.split()) <= taken | listed, command
