import pytest

from dlbench.system import environments


@pytest.fixture
def home(dlbench):
    dlbench.variables["DLBENCH_ENVS"] = str(dlbench.folder / "my envs")
    return dlbench.folder / "my envs"


def test_an_environment_from_creation_to_removal(dlbench, home):
    contestants = ["--shape", "8x8x8", "--framework", "numpy@2.3.5"]
    assert "dlbench env create numpy==2.3.5" in dlbench.refusal("micro", "gemm", *contestants)
    assert not home.exists()
    dlbench.run("env", "create", "numpy==2.3.5")
    assert "already there" in dlbench.run("env", "create", "numpy==2.3.5").stderr
    assert dlbench.run("env", "list").stdout.startswith("numpy==2.3.5 ")
    assert dlbench.rows("gemm", *contestants)[0]["framework_version"] == "2.3.5"
    dlbench.run("env", "remove", "numpy")
    assert [path.name for path in home.iterdir()] == [".lock"]


def test_a_failed_install_leaves_nothing(dlbench, home):
    assert "could not install" in dlbench.run("env", "create", "numpy==0.0.99", status=1).stderr
    assert [path.name for path in home.iterdir()] == [".lock"]


def test_a_missing_framework_is_never_installed_by_measuring(dlbench, home):
    assert "dlbench env create mxnet" in dlbench.refusal("micro", "gemm", "--framework", "mxnet")
    assert list(dlbench.folder.iterdir()) == []


def test_a_bare_name_means_the_newest_version(monkeypatch, tmp_path):
    monkeypatch.setenv("DLBENCH_ENVS", str(tmp_path))
    for name in ("mxnet-1.9.1", "mxnet-1.10.0", ".mxnet-2.0.0"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pyvenv.cfg").touch()
    assert environments.find("mxnet", None).version == "1.10.0"
