"""Runs the manual's examples, briefly. The plug-in's and the suite's have tests of their own."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.repositories import Repository
from tests.running import ROOT, contestant, missing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FASHION = Path("/usr/share/datasets/fashion-mnist")
# These need a GPU, another machine, an install or a download, so only their options are checked.
ELSEWHERE = re.compile(
    r"cuda:|--hosts|--server|comm serve|env (create|remove)|mxnet@|,torch7|,scipy|hf:|--build|http://"
)
# Each takes a minute or more, and repeats the README's commands or those of its own tests.
LONG_PAGES = (
    "models",
    "own-models",
    "distributed",
    "transfers",
    "explain",
    "suites",
    "original",
    "serving",
)
MEASURING = (
    "micro",
    "macro",
    "explain",
    "judge",
    "serving",
    "pytest",
    "bisect",
    "comm",
    "run",
    "benchmark.py",
)


def blocks(language, pages=PAGES):
    return [
        pytest.param(found[1], id=f"{page.stem}-{text.count(chr(10), 0, found.start()) + 1}")
        for page in pages
        for text in [page.read_text()]
        for found in re.finditer(f"```{language}\n(.*?)```", text, re.S)
    ]


def source_with(page, words):
    [source] = [
        p.values[0] for p in blocks("python", [ROOT / "docs" / page]) if words in p.values[0]
    ]
    return source


def commands(block):
    block = re.sub(r"/path/to/python|/envs/\w+", sys.executable, block.replace("\\\n", ""))
    found = [shlex.split(line, comments=True) for line in block.splitlines()]
    return [words[1:] for words in found if words[:1] == ["dlbench"] or "benchmark.py" in words]


def briefly(words):
    if words[0] not in MEASURING:
        return words
    trains = "--data" in words or any(word.endswith(".config") for word in words)
    smaller = {"--batch-size": "4"} if words[0] in ("macro", "explain") else {}
    smaller |= {"--size": "1KiB,1MiB"} if words[0] == "comm" else {}
    smaller |= {"--transport": "stream,tcp"} if "grpc" in words else {}
    smaller |= {"--filter": "gemm/"} if words[:2] == ["run", "quick"] else {}
    return [
        *words,
        *(word for pair in smaller.items() if pair[0] not in words for word in pair),
        *["--threads", "1"] * ("--threads" not in words),
        *["--budget", "0.02", "--wait-for-quiet", "0"],
        *["--replicates", "2" if {"--replicates", "--fail-on-regression"} & {*words} else "1"],
        *["--framework", "torch"] * (not {"--framework", "grpc", "bench.py", "pytest"} & {*words}),
        *["--epochs", "1", "--epoch-size", "64", "--batch-size", "4"] * trains,
    ]


@pytest.fixture
def home(dlbench):
    """A folder with the files that the examples name."""
    contestant("torch")
    if not FASHION.exists():
        missing("Debian's dataset-fashion-mnist is not installed")
    folder = dlbench.folder
    (folder / "data").symlink_to(FASHION)
    shutil.copytree(ROOT / "configs", folder / "configs")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "gram.py").write_text(source_with("own-code.md", "def matrix"))
    (folder / "net.py").write_text(source_with("own-models.md", "def get_inputs"))
    (folder / "rmsnorm.py").write_text(source_with("judge.md", "def get_inputs"))
    (folder / "mine.py").write_text(source_with("judge.md", "def candidate"))
    for name, file in {"problems": "rmsnorm", "first_try": "mine", "second_try": "mine"}.items():
        (folder / name).mkdir()
        shutil.copy(folder / f"{file}.py", folder / name / "rmsnorm.py")
    (folder / "my_gemm.py").write_text("import torch\ncandidate = torch.mm\n")
    (folder / "layers.csv").write_text("input,filters\n2x8x16x16,8x3x3\n")
    (folder / "bench.py").write_text(source_with("commits.md", "normalise"))
    (folder / "mylib.py").write_text("normalise = abs\n")
    (folder / "tests").mkdir()
    test = "import mylib\ndef test_speed(benchmark):\n    benchmark(mylib.normalise, 1)\n"
    (folder / "tests/test_speed.py").write_text(test)
    repository = Repository(folder)
    repository.commit({})
    repository.git("tag", "v1.2")
    repository.commit({})
    dlbench.variables["HOME"] = str(folder)
    return folder


EXAMPLES = [block for block in blocks("sh") if commands(block.values[0])]


@pytest.mark.parametrize("block", EXAMPLES)
def test_options(dlbench, home, block):
    for words in commands(block):
        if words[0] != "benchmark.py":
            assert re.search("unexpected '--end'|takes --end;", dlbench.refusal(*words, "--end"))


# Its later steps use the files that the earlier ones wrote.
TUTORIAL = blocks("sh", [ROOT / "docs/tutorial.md"])
WHOLE_TUTORIAL = pytest.param(
    "".join(block.values[0] for block in TUTORIAL), id="tutorial", marks=pytest.mark.slow
)


def by_cost(block):
    is_long = block.id.rpartition("-")[0] in LONG_PAGES
    mark = pytest.mark.exhaustive if is_long else pytest.mark.slow
    return pytest.param(*block.values, id=block.id, marks=mark)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "block",
    [*(by_cost(example) for example in EXAMPLES if example not in TUTORIAL), WHOLE_TUTORIAL],
)
def test_commands(dlbench, home, block):
    for words in commands(block):
        if ELSEWHERE.search(" ".join(words)):
            continue
        rest = [word.replace("~", str(home)) for word in briefly(words)]
        if words[0] == "benchmark.py":
            subprocess.run([sys.executable, ROOT / rest[0], *rest[1:]], cwd=home, check=True)
            continue
        if "--fail-on-regression" in rest:  # No real time can reach this limit.
            rest[rest.index("--fail-on-regression") + 1] = "1e6"
        if words[0] == "bisect":
            done = dlbench.run(rest[0], "--fail-on-regression=1e6", *rest[1:], status=1)
            assert done.stdout.startswith("No regression")
        else:
            dlbench.run(*rest, status=int("shortcut" in words[-1]))


def test_python(dlbench):
    dlbench.rows(
        "gemm", "--framework", "numpy", "--shape", "8x8x8", "--output", "results/run.jsonl"
    )
    script = [
        "work = old = new = lambda: sum(range(100))",
        source_with("commands.md", "dlbench.load"),
        source_with("own-code.md", "dlbench.measure"),
        "assert rows[0]['verified'] and both['new'].verified",
        source_with("own-code.md", "setup=draw"),
        "assert sorts['stable'].verified",
        source_with("commands.md", "dlbench.run"),
    ]
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=dlbench.folder, check=True)


def test_the_model(dlbench):
    (dlbench.folder / "lenet.py").write_text(source_with("models.md", "MODEL"))
    [row] = dlbench.rows_of("macro", "lenet.py", "--framework", "numpy", "--batch-size", "4")
    assert row["verified"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"
