"""Hides the secrets in a result file of an earlier release, which stored commands as typed."""

import contextlib
import tomllib

import tomlkit
from msgspec.structs import replace

from dlbench.results.records import Group, Header
from dlbench.system.redaction import ParameterRedactor, redact_command, redact_table, scrub


def redact_header(header: Header) -> Header:
    suite = header.suite
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if (shown := redact_table(stored := tomllib.loads("\n".join(suite)))) != stored:
            suite = [line for line in tomlkit.dumps(shown).split("\n") if line]
    return replace(header, command=redact_command(header.command), suite=suite)


def redact_group(group: Group, redactor: ParameterRedactor) -> Group:
    rows, group_id = [], group.id
    for row in group.rows:
        entry, shown = row.entry, redactor.redact(row.entry.parameters)
        texts = [group_id, entry.case, entry.name]
        for name, value in entry.parameters.items():
            texts = [text.replace(f"{name}={value}", f"{name}={shown[name]}") for text in texts]
        group_id, case, row_name = texts
        entry = replace(entry, parameters=shown, case=case, name=row_name)
        rows.append(replace(row, entry=entry, reason=row.reason and scrub(row.reason)))
    return replace(group, id=group_id, rows=rows)
