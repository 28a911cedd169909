"""What a name or an option gets that is not the command's own."""

import pytest

from dlbench import cli
from dlbench.specs.options import suggestion


@pytest.mark.parametrize(
    ("word", "known", "advice"),
    [
        ("attention", ["activation", "add"], "choose from activation, add"),
        ("activaton", ["activation", "add"], "did you mean activation?"),
        ("--execution", ["--detect", "--seed"], "choose from --detect, --seed"),
        ("resnet18", ["resnet", "resnet50"], "choose from resnet, resnet50"),
        ("resnt50", ["resnet", "resnet50"], "did you mean resnet50?"),
    ],
)
def test_only_a_slip_gets_a_guess(word, known, advice):
    assert suggestion(word, known) == advice


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("micro convection", ["no kernel 'convection'; choose from", "gemm", "or name a .py file"]),
        ("micro resnet", ["it belongs to `macro`"]),
        ("macro gemm", ["it belongs to `micro`"]),
        ("micro gemm --stride 2", ["--stride is not an option", "for micro conv, micro pool"]),
        ("micro own.py --execution compiled", ["--execution is not", "its own code; --param"]),
        ("gemm", ["no command 'gemm'; try `dlbench micro gemm`"]),
        ("micro hf:a/b", ["try `dlbench macro hf:a/b`"]),
        ("micro quick", ["try `dlbench run quick`"]),
        ("micro gemm --budgt 1", ["did you mean --budget?"]),
    ],
)
def test_the_message_says_what_to_do_instead(dlbench, words, parts):
    line = dlbench.refusal(*words.split())
    assert [part for part in parts if part not in line] == [], line


@pytest.mark.parametrize(
    ("command", "name", "text", "better"),
    [
        ("run", "b.py", "def benchmark(case): ...", "micro b.py"),
        ("macro", "b.py", "def benchmark(case): ...", "micro b.py"),
        ("micro", "test_b.py", "def test_b(benchmark): ...", "pytest test_b.py"),
        ("micro", "c.py", "def candidate(x): ...", "judge REFERENCE.py c.py"),
        ("report", "s.toml", "[defaults]", "run s.toml"),
        ("run", "r.jsonl", "{}", "report r.jsonl"),
    ],
)
def test_a_file_for_another_command_is_pointed_there(dlbench, command, name, text, better):
    (dlbench.folder / name).write_text(text)
    assert dlbench.refusal(command, name).endswith(f"; try `dlbench {better}`")


@pytest.mark.parametrize("command", [*cli._COMMANDS, "micro gemm", "comm serve", "env create"])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        cli._dispatch([*command.split(), "--help"])
    assert f"examples:\n  dlbench {command.split()[0]}" in capsys.readouterr().out
