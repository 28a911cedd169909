"""A revision's copy is what git would check out, and nothing in it reaches the user's files."""

import os
import shlex
import subprocess
import sys

import pytest

from dlbench.engine.workers.shared_data import share_data
from dlbench.system import git_copies, links
from tests.running import QUICK, missing

BENCH = "import shop\ndef benchmark(case):\n    return shop.price"
BOTH = ["--revision", "main,."]
SHOP = {"shop.py": "price = int", "bench.py": BENCH}
# A backend that needs no download.
PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
    """,
    "backend.py": """
        import zipfile

        def build_wheel(folder, *_, **__):
            name, about = "planted-1-py3-none-any.whl", "planted-1.dist-info"
            with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
                wheel.write("shop.py", "planted.py")
                metadata = "Metadata-Version: 2.1\\nName: planted\\nVersion: 1"
                wheel.writestr(f"{about}/METADATA", metadata)
                wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
                wheel.writestr(f"{about}/RECORD", "")
            return name
    """,
}


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def test_a_build_reaches_no_file_of_the_users(dlbench, repository, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "data").write_text("outside")
    (repository.folder / "absolute").symlink_to(repository.folder / "notes")
    (repository.folder / "folder").symlink_to(outside)
    (repository.folder / "relative").symlink_to("../outside/data")
    (repository.folder / "dangling").symlink_to(outside / "new")
    repository.commit({**SHOP, "notes": "mine"})
    (repository.folder / "weights.bin").write_bytes(bytes(20 << 20))
    before = repository.state()
    names = "weights.bin absolute folder/data relative dangling"
    build = f"grep -q outside relative && for name in {names}; do echo lost > $name; done"
    build += " && git tag built && git branch other && git config user.name build && git add -A"
    dlbench.rows("bench.py", *BOTH, "--build", build)
    assert repository.state() == before
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"data": "outside"}


@pytest.mark.parametrize("command", ["micro bench.py", "pytest test_speed.py"])
def test_relative_paths_lead_into_the_copy(dlbench, repository, command):
    shop = """
        import glob, pathlib, shutil, subprocess, sys
        shutil.rmtree("out", ignore_errors=True)
        pathlib.Path("notes").write_text("lost")
        seen = [subprocess.check_output([sys.executable, "tool.py"], text=True).strip()]
        seen += [pathlib.Path(name).read_text() for name in sorted(glob.glob("*/*.txt"))]
        price = lambda: " ".join(seen)
    """
    test = "import shop\ndef test(benchmark):\n    benchmark(shop.price)"
    files = {"rules/a.txt": "a", "benchmarks/input.txt": "old", "tool.py": "print(1)", "notes": ""}
    repository.commit({**files, **SHOP, "shop.py": shop, ".gitignore": "results\ndata\ncache"})
    repository.write({"tool.py": "print(2)", "rules/b.txt": "b", "benchmarks/input.txt": "input"})
    repository.write({"data/set.txt": "data", "cache/answer.txt": "stale", "out/model": "mine"})
    repository.write({"test_speed.py": test})
    before = repository.state()
    done = dlbench.run(*command.split(), *BOTH, *QUICK)
    assert "'2 input data a b' instead of '1 input data a'" in " ".join(done.stdout.split())
    assert repository.state() == before


def test_data_is_shared_as_far_as_there_is_room(repository, copy, monkeypatch):
    monkeypatch.setattr(links, "MOST_COPIED_BYTES", 5)
    repository.commit({})
    repository.write({"small": "12", "medium": "123", "large": "1234", "a.so": "", "new.py": ""})
    copy.mkdir()
    assert share_data(repository.folder, copy) == ["large"]
    assert {path.name for path in copy.iterdir()} == {"small", "medium"}


def test_a_link_to_too_much_is_removed(tmp_path, copy, monkeypatch):
    monkeypatch.setattr(links, "MOST_COPIED_BYTES", 5)
    copy.mkdir()
    for name, text in {"small": "12345", "large": "123456"}.items():
        (tmp_path / name).write_text(text)
        (copy / name).symlink_to(tmp_path / name)
    assert links.confine_links(copy, tmp_path / "project") == ["large"]
    assert [(path.name, path.is_symlink()) for path in copy.iterdir()] == [("small", False)]


@pytest.mark.slow
def test_a_plain_pip_install_fills_the_revisions_own_site(dlbench, repository):
    bench = """
        import planted
        benchmark = lambda case: planted.price
        expected = lambda case: {"main": 1, ".": 2}[case.label]
    """
    repository.commit({**PROJECT, "shop.py": "price = lambda: 1", "bench.py": bench})
    repository.write({"shop.py": "price = lambda: 2"})
    dlbench.variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    rows = dlbench.rows("bench.py", *BOTH, "--build=pip install --no-index .")
    assert [row["verified"] for row in rows] == [True, True]
    assert subprocess.run([sys.executable, "-Ic", "import planted"], capture_output=True).returncode


def test_a_commit_is_converted_by_its_own_attributes(repository, copy):
    """Git LFS is such a filter."""
    for side in ("clean", "smudge"):
        repository.git("config", f"filter.turn.{side}", "tr a-z n-za-m")
    old = repository.commit({".gitattributes": "*.bin filter=turn", "weights.bin": "real"})
    assert repository.git("show", "HEAD:weights.bin") == "erny"
    repository.commit({".gitattributes": "", "weights.bin": "new"})
    git_copies.copy_commit(repository.folder, old, copy)
    assert (copy / "weights.bin").read_text() == "real"


def test_a_file_that_was_in_lfs(repository, copy):
    if subprocess.run(["git", "lfs", "version"], capture_output=True).returncode:
        missing("git-lfs is not installed")
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "*.bin")
    old = repository.commit({"weights.bin": "real"})
    repository.commit({".gitattributes": "", "weights.bin": "new"})
    before = repository.state()
    git_copies.copy_commit(repository.folder, old, copy)
    assert (copy / "weights.bin").read_text() == "real"
    assert repository.state() == before


@pytest.mark.parametrize("change", ["mv vendor moved", "rm vendor", "submodule deinit vendor"])
def test_a_submodule_that_has_since_gone(repository, new_repository, copy, change):
    inner = new_repository("inner")
    inner.commit({"a.h": "old"})
    repository.git("submodule", "add", str(inner.folder), "vendor")
    old = repository.commit({})
    repository.git(*change.split())
    repository.commit({})
    assert git_copies.copy_commit(repository.folder, old, copy) == {}
    assert (copy / "vendor/a.h").read_text() == "old"


def test_a_build_may_update_the_submodules(dlbench, repository, new_repository):
    inner = new_repository("inner")
    inner.commit({"__init__.py": "price = lambda: 1"})
    repository.git("submodule", "add", str(inner.folder), "shop")
    repository.commit({})
    expected = '\nexpected = lambda case: {"main": 1, ".": 2}[case.label]'
    repository.write({"shop/__init__.py": "price = lambda: 2", "bench.py": BENCH + expected})
    before = repository.state()
    rows = dlbench.rows("bench.py", *BOTH, "--build=git submodule update --init --recursive")
    assert [row["verified"] for row in rows] == [True, True]
    assert repository.state() == before


def test_a_copy_has_the_tags_whatever_the_format_of_refs(new_repository, copy, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")  # Git heeds it from 2.45 on.
    repository = new_repository("project")
    head = repository.commit({})
    repository.git("tag", "--annotate", "--message=release", "v1.2")
    git_copies.copy_commit(repository.folder, head, copy)
    assert repository.git("-C", str(copy), "describe") == "v1.2"


def test_a_blobless_clone_fetches_into_the_copy(repository, new_repository, copy, monkeypatch):
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    repository.git("config", "uploadpack.allowFilter", "true")
    old = repository.commit({f"{number}.py": f"old = {number}" for number in range(5)})
    repository.commit({f"{number}.py": f"new = {number}" for number in range(5)})
    clone = new_repository("clone")
    clone.folder /= "blobless"
    repository.git("clone", "--filter=blob:none", repository.folder.as_uri(), str(clone.folder))
    before = clone.state()
    git_copies.copy_commit(clone.folder, old, copy)
    assert (copy / "4.py").read_text() == "old = 4"
    assert len(list(copy.glob(".git/objects/pack/*.pack"))) == 1
    assert clone.state() == before


def test_the_working_tree_is_copied_without_what_leads_back_to_it(repository, copy):
    repository.commit(SHOP)
    home = shlex.quote(str(repository.folder))
    tied = {"env/pyvenv.cfg": "", "env/bin/pip": "", "out/CMakeCache.txt": home, "out/Makefile": ""}
    repository.write({**tied, "new.py": ""})
    git_copies.copy_working_tree(repository.folder, copy)
    assert {path.name for path in copy.iterdir()} == {".git", ".gitignore", "new.py", *SHOP}
