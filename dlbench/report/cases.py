"""Words for a row's case and contestant."""

from collections.abc import Callable, Container, Sequence

from dlbench.results.grouping import grouped
from dlbench.results.rows import Row
from dlbench.specs.settings import IMPLIED

MOST_NAMED = 5


def printable(text: str) -> str:
    """Text from a file must not move the cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)


def facts_of(row: Row, without: Container[str] = ()) -> dict[str, str]:
    return {key: str(value) for key, value in row.entry.parameters.items() if key not in without}


def shared_facts(rows: Sequence[Row], without: Container[str] = ()) -> dict[str, str]:
    first = rows[0].entry.parameters
    return {
        key: text
        for key, text in facts_of(rows[0], without).items()
        if all(row.entry.parameters.get(key) == first[key] for row in rows)
    }


def phrase_of(facts: dict[str, str]) -> str:
    """A test's name, such as `test_sum`, stands alone."""
    return printable(
        ", ".join(
            value
            if key == "test" and value.lower().startswith(key)
            else f"{key.replace('_', ' ')} {value}"
            for key, value in facts.items()
        )
    )


def listing(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def some_of(names: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    return separator.join(names[:MOST_NAMED]) + more


def describe_case(
    rows: Sequence[Row], without: Sequence[str] = ()
) -> tuple[str, Callable[[Row], str]]:
    """What all of the rows have in common, and a function that gives the rest of one's case."""
    shared, names = shared_facts(rows, without), {printable(row.entry.benchmark) for row in rows}

    def phrase(name: str, facts: dict[str, str]) -> str:
        told = {key: value for key, value in facts.items() if str(IMPLIED.get(key)) != value}
        return ": ".join(filter(None, [name, phrase_of(told)]))

    def rest(row: Row) -> str:
        row_facts = facts_of(row, [*shared, *without])
        return phrase(printable(row.entry.benchmark) if len(names) > 1 else "", row_facts)

    return phrase(min(names) if len(names) == 1 else "", shared), rest


def namer(rows: Sequence[Row]) -> Callable[[Row], str]:
    """A function that tells one of these rows, which have baselines, from the others."""
    several = len({row.entry.label for row in rows}) > 1
    by_benchmark = grouped(rows, lambda row: row.entry.benchmark)
    shared = {
        name: shared_facts(members).keys() - {"test"} for name, members in by_benchmark.items()
    }

    def name(row: Row) -> str:
        facts, case = facts_of(row, shared[row.entry.benchmark]), row.entry.benchmark
        if row.kind == "pytest" and (test := facts.pop("test")):
            case = f"{case}::{test}" if len(by_benchmark) > 1 else test
        label = f" ({spoken(row, row.entry.label)})" if several else ""
        return printable(", ".join(filter(None, [case, phrase_of(facts)])) + label)

    return name


def spoken(row: Row, name: str) -> str:
    """Gives the name of a row, or of its baseline, as a sentence has it."""
    if row.entry.revision and name == ".":
        return "working tree"
    return name.removeprefix("transport=") if row.kind == "transfer" else name


def marked_name(row: Row, marked: bool = True) -> str:
    """Tells a row from its rivals, and marks it unless its time is verified."""
    return spoken(row, row.entry.name) + (f" ({row.mark})" if marked and row.mark else "")


def who(row: Row, case: str = "") -> str:
    """A row's contestant, marked unless its time is verified; and then `case`."""
    mark = f" ({row.mark})" if row.mark else ""
    return spoken(row, row.entry.label) + mark + (f", {case}" if case else "")
