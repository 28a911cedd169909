"""No secret of a command is stored or shown."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import dlbench as package
from dlbench.system import redaction
from tests import recorded
from tests.repositories import Repository
from tests.running import QUICK

SECRETS = st.from_regex(r"[A-Z][a-z]{3}\d[A-Za-z0-9_]{3,30}", fullmatch=True)
BUILDS = [
    "API_TOKEN={} make",
    "export ANYTHING='{}'; make",
    "pip install --index-url https://me:{}@index.invalid/simple .",
    "curl -H 'Authorization: Bearer {}' https://files.invalid/a",
    "curl -u me:{} https://files.invalid/a",
    "curl 'https://files.invalid/a?sig={}'",
    "./login.sh {} && make",
    "echo {}|login --password-stdin",
    "cmake -DKEY={} .",
]
BENCH = """
    import shop

    def benchmark(case):
        assert case.api_key.startswith("Hidden")
        print(case.api_key)
        return shop.price
"""


@pytest.fixture(autouse=True)
def _forgetful(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


@given(st.sampled_from(BUILDS), SECRETS)
def test_a_build_loses_its_secret(build, secret):
    redaction._known.clear()
    shown = redaction.redact_shell(build.format(secret))
    assert secret not in shown
    assert redaction.redact_shell(shown) == shown


@pytest.mark.parametrize(
    "build",
    [
        "python setup.py build_ext --inplace",
        'pip install --no-deps --target "$DLBENCH_SITE" .',
        "CFLAGS=-O3 make -j8 && cc -shared -fPIC price.c -o shop/price.so",
        "TOKEN=$TOKEN make",
    ],
)
def test_a_plain_build_stays_readable(build):
    assert redaction.redact_shell(build) == build


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("api_key=abcdefgh,ijklmnop", "api_key=***,***"),
        ("db=postgres://me:abcdefgh@db.invalid/a", "db=postgres://***@db.invalid/a"),
        ("db=postgres://me:abc/def@db.invalid/a", "db=postgres://***@db.invalid/a"),
        ("db=postgres://me:abc,def@db.invalid/a", "db=postgres://***@db.invalid/a"),
        ("header=Authorization: Bearer abcdefgh", "header=Authorization: Bearer ***"),
        ('config={"token":"abcdefgh"}', 'config={"token":"***"}'),
        ("connection=Server=db;Pwd=abcdefgh", "connection=Server=db;Pwd=***"),
        ("url=https://a.invalid/?X-Signature=abc", "url=https://a.invalid/?X-Signature=***"),
        ("openai_key=Ab1cd", "openai_key=***"),
        ("token:abcdefgh", "token:***"),
        *((same, same) for same in ("tokens=512", "pad_token=<pad>", "key=name", "size=1,2")),
    ],
)
def test_parameters(typed, shown):
    assert redaction.redact_parameter(typed) == shown


@pytest.mark.parametrize("in_a_suite", [False, True])
def test_no_file_page_or_message_has_one(dlbench, in_a_suite):
    build = "API_TOKEN=Hidden1build true https://me:Hidden2url@index.invalid/simple"
    keys = ["Hidden3first", "Hidden4second"]
    suite = f"""
        [[benchmark]]
        micro = "bench.py"
        revision = ["main", "."]
        build = "{build}"
        param = {{ api_key = {json.dumps(keys)} }}
    """
    files = {"shop.py": "price = int", "bench.py": BENCH, "suite.toml": suite}
    Repository(dlbench.folder).commit(files)
    words = ["micro", "bench.py", "--revision=main,.", "--build", build]
    words = ["run", "suite.toml"] if in_a_suite else [*words, f"--param=api_key={','.join(keys)}"]
    words += [*QUICK, "--replicates=2", "--fail-on-regression=1e6", "--output=a.jsonl"]
    runs = [dlbench.run(*words, "--format=markdown"), dlbench.run(*words, "--resume")]
    runs += [dlbench.run("report", "a.jsonl", f"--format={form}") for form in ("html", "csv")]
    texts = [run.stdout + run.stderr for run in runs]
    assert not [text for text in texts if "Hidden" in text]
    assert "Hidden" not in (dlbench.folder / "a.jsonl").read_text()
    assert "has 2 of 2 groups" in runs[1].stderr
    assert [row["api_key"] for row in package.load(dlbench.folder / "a.jsonl")[::2]] == [
        "***",
        "***2",
    ]


def test_nor_has_a_quoted_or_shortened_value():
    redaction.remember_variable("API_TOKEN", secret := "abcd\\efgh12345678ijklmnop")
    assert redaction.scrub(f"{secret!r} == 'abcd...mnop' and so...forth") == (
        "'***' == '***' and so...forth"
    )


def test_a_failed_build_does_not_echo_one(dlbench):
    Repository(dlbench.folder).commit({"bench.py": "benchmark = int"})
    build = "--build=KEY=Hidden1build; echo denied $KEY; exit 1"
    done = dlbench.run("micro", "bench.py", "--revision=main,.", build, status=2)
    assert done.stderr.endswith("denied ***\n")


def test_an_older_file_is_shown_without_its_secrets(dlbench):
    row = recorded.case(recorded.by("numpy", 1), "bench", kind="script", api_key="Hidden1key")
    command = ["micro", "bench.py", "--build", "T=Hidden2 make", "--param", "api_key=Hidden1key"]
    group = replace(recorded.group(row), id=row.entry.case)
    path = recorded.write(dlbench.folder / "a.jsonl", [group], command=command)
    for form in ("html", "markdown", "jsonl"):
        assert "Hidden" not in dlbench.run("report", path, f"--format={form}").stdout
