import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlbench.errors import InputError
from dlbench.suites.config_file import Experiment, parse_config

ROW = "fc; fcn5; -1; 1; 64; 2; 256; 0.05"


def parse(text):
    warnings = []
    return parse_config(text, "x.config", warnings.append), warnings


experiments = st.builds(
    Experiment,
    line=st.just(0),
    kind=st.sampled_from(["fc", "cnn", "rnn"]),
    network=st.sampled_from(["fcn5", "alexnet", "lstm"]),
    gpus=st.lists(st.integers(0, 31), max_size=4).map(tuple),
    count=st.integers(1, 64),
    batch_size=st.integers(1, 4096),
    epochs=st.integers(1, 99),
    epoch_size=st.just(-1) | st.integers(1, 10**6),
    lr=st.floats(1e-6, 0.999),
)


@given(st.lists(experiments, min_size=1, max_size=4), st.data())
def test_any_spelling_gives_the_same_experiments(rows, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    def spaced(text):
        return one_of("", " ", "\t\t", "\xa0") + str(text) + one_of("", "  ", "\t")

    def spell(row):
        ids = one_of(",", ", ").join(map(str, row.gpus)) or one_of("-1", "−1")
        cells = [row.kind, row.network, ids, row.count, row.batch_size, row.epochs, row.epoch_size]
        cells.append(repr(row.lr).replace(".", one_of(".", ",")))
        return ";".join(map(spaced, cells)) + one_of("", ";", "; # {note}", "\n#fc;\n")

    text = spaced(one_of("tools", "TOOLS")) + ":" + spaced("a, b") + one_of("\n", ";\n\n")
    text += one_of("experiments", "Experiments") + one_of(": {", ":\n{\n", ": #<a>; <b>\n {\n")
    text += "\n".join(map(spell, rows)) + "\n}" + one_of("", ";\n", " # end\nhost file : NONE")
    config, warnings = parse(text)
    assert [dataclasses.replace(row, line=0) for row in config.experiments] == rows
    assert (config.tools, config.host_file, warnings) == (["a", "b"], None, [])


@given(st.text("{};:#,\n -1.efc", max_size=12) | st.text(max_size=8), st.integers(0, 70))
def test_damage_is_read_or_refused_with_a_line(damage, at):
    text = f"tools: a\nexperiments:\n{{\n{ROW}\n}}\ncpu_count: 2\n"
    try:
        outcome = parse(text[:at] + damage + text[at:])[0].experiments[0].line
    except InputError as error:
        outcome = int(str(error).split(":")[1])
    assert 1 <= outcome <= 7 + damage.count("\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{{\n{ROW}", "1: this `{` has no `}`"),
        (f"{{\n{ROW}\ncuda: 8.0\n", "3: the `{` of line 1 needs"),
        (f"{{\n{ROW}\n}}\n{ROW}", "4: .* a row belongs between"),
        ("{\nfc; fcn5; -1; 1; 64; 2; 0.05\n}", "2: this row has 7 fields"),
        ("{\nfc; fcn5; -1; 1; 64; 2; 60.000; 0.05\n}", "2: epoch size: .* could be 60 or 60000"),
        ("{\nfc; fcn5; -1; 1; 64; 2; 256; 1,000\n}", "2: learning rate: .* ambiguous"),
        ("{\nfc; fcn5; -1; 1; 64; 2; 256; nan\n}", "2: learning rate"),
        ("{\nfc; fcn5; -1,0; 1; 64; 2; 256; 1\n}", "2: device ids"),
        ("tool: torch", "1: .* did you mean tools"),
        ("tools: ../x", "1: '../x' cannot be the name of a tool"),
        ("tools: a", "1: there is no experiment"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match="^x.config:" + message):
        parse(text)


def test_a_repeated_or_foreign_key_is_never_silent():
    config, warnings = parse(f"flag: a\nflag: b: c\nauthor: me\n{{{ROW}}}")
    assert config.labels == {"flag": "b: c"}
    assert warnings == [
        "x.config:2: this flag replaces that of line 1",
        "x.config:3: ignoring the key 'author'",
    ]
