"""What a server can do to a run, and what a run gives away."""

import socket

import pytest

import dlbench as package
from dlbench.workloads.serving import client, generator

pytestmark = pytest.mark.xdist_group("serving")
KEY = "sk-9876543210fedcba"
WANTS_KEY = {"key": KEY[3:][::-1]}


@pytest.mark.parametrize("after", [0, 30])
def test_each_fault_gets_one_line_and_costs_only_its_row(serving, scripted, monkeypatch, after):
    monkeypatch.setattr(generator, "_LEAST_PATIENCE_S", 3.0)
    causes = {
        "429": "answered 429 Too Many Requests: not now",
        "401": "answered 401 Unauthorized; set OPENAI_API_KEY",
        "307": "follows no redirect",
        "cut": "the stream was cut",
        "error": "the stream held an error: out of memory",
        "endless": "went on past the 4 tokens",
        **({"stall": "the stream stalled"} if after else {}),
    }
    urls = [f"{name}={scripted.url(fault=name, after=after, first=0.002)}" for name in causes]
    sound, *rows = serving(
        f"sound={scripted.url()}", *urls, "--new-tokens=4", "--replicates=4", status=1
    )
    assert (sound["status"], sound["failed_requests"]) == ("ok", 0)
    for row, cause in zip(rows, causes.values(), strict=True):
        assert cause in row["reason"]
        assert row["time_s"] is None
    assert not [own for own in scripted.log() if "elsewhere" in own["base"]]


def test_a_refused_connection_and_a_proxy(serving, scripted, dlbench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        dlbench.variables.update(HTTP_PROXY=nowhere, http_proxy=nowhere, NO_PROXY="", no_proxy="")
        refused, sound = serving(f"{nowhere}/v1", scripted.url(), status=1)
    assert refused["reason"].endswith("connection refused")
    assert sound["status"] == "ok"


def test_tls_is_verified(serving, scripted, dlbench):
    [row] = serving(url := scripted.url(2), status=1)
    assert "certificate is refused" in row["reason"]
    assert not scripted.log(url)
    dlbench.variables["SSL_CERT_FILE"] = str(scripted.certificate)
    assert serving(url)[0]["status"] == "ok"


def test_a_key_is_sent_and_never_kept(serving, scripted, dlbench):
    dlbench.variables["OPENAI_API_KEY"] = KEY + "\n"
    urls = f"a={scripted.url(**WANTS_KEY)}", f"b={scripted.url(1, key='other')}"
    right, wrong = serving(*urls, status=1)
    assert (right["status"], "does not take the key" in wrong["reason"]) == ("ok", True)
    assert KEY[:9] not in serving.printed + (dlbench.folder / "r.jsonl").read_text()
    for url in ("http://me:hunter22@127.0.0.1:1/v1", "http://127.0.0.1:1/v1?token=hunter22"):
        assert "hunter22" not in dlbench.refusal("serving", url)


def test_over_plain_http_a_key_waits_until_it_is_asked_for(serving, scripted, dlbench, monkeypatch):
    monkeypatch.setattr(client, "is_loopback", lambda url: False)
    dlbench.variables["OPENAI_API_KEY"] = KEY
    open_to_all, locked = scripted.url(), scripted.url(1, **WANTS_KEY)
    assert [row["status"] for row in serving(open_to_all, locked)] == ["ok", "ok"]
    assert {own["key"] for own in scripted.log(open_to_all)} == {""}


def test_servers_that_know_fewer_fields_are_asked_in_their_way(serving, scripted, unhurried):
    settings = [{}, {"strict": 1}, {"plain": 1}, {"models": 2}]
    urls = [f"s{n}={scripted.url(**own)}" for n, own in enumerate(settings)]
    usual, strict, plain, several = serving(*urls, "--new-tokens=2", status=1)
    assert ["ignore_eos" in row["route"] for row in (usual, strict)] == [True, False]
    assert (plain["route"].startswith("/completions"), plain["no_verdict"]) == (True, "endpoints")
    assert several["reason"] == "it serves toy0, toy1; name one with --model"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--rate=1", "--concurrency=2"], "give one of"),
        (["--limit=p99=50"], "needs a time with its unit"),
        (["--limit=p100=1s"], "no percentile"),
        (["--rate=0"], "--rate"),
        (["--reference=model.py"], "hf:NAME"),
        (["--min-quality=0.9"], "needs --reference"),
        (["http://127.0.0.1:1/v1"], "comes twice"),
        (["ftp://127.0.0.1/v1"], "is not a URL"),
        (["http://127.0.0.1:99999"], "is not a URL"),
        (["--framework=torch"], "not an option"),
    ],
)
def test_bad_input(dlbench, words, cause):
    assert cause in dlbench.refusal("serving", "http://127.0.0.1:1/v1", *words)


def test_a_suite_and_python_say_the_same(dlbench, scripted, monkeypatch):
    one, other = scripted.url(), scripted.url(1)
    (dlbench.folder / "prompts.csv").write_text("id,text\n1,Tell me about the sea and its tides.\n")
    options = 'budget = 0.05\nreplicates = 1\ninputs = "prompts.csv"\n'
    suite = f'[[benchmark]]\nserving = "a={one}"\nurl = "b={other}"\n{options}'
    (dlbench.folder / "suite.toml").write_text(suite)
    assert "new tokens 32" in " ".join(
        dlbench.run("run", "suite.toml", status=(0, 2)).stdout.split()
    )
    assert scripted.log(other)[-1]["messages"][0]["content"].endswith("and its tides.")
    monkeypatch.chdir(dlbench.folder)
    rows = package.run(
        f"serving a={one} b={other}", budget=0.05, replicates=1, concurrency=[1, 2]
    ).rows
    assert [(row["label"], row["concurrency"]) for row in rows] == [
        ("a", 1),
        ("b", 1),
        ("a", 2),
        ("b", 2),
    ]
