"""The table for a pull request."""

import re
from collections.abc import Iterable

from dlbench.report.table import Column, Table


def escape(text: str) -> str:
    """Keeps a label from becoming markup, a link, a mention or a new cell."""
    parts = re.split(r"([\w.+-]*@[\w.+/@-]*(?<!\.))", text)  # In a code span, @ mentions no one.
    return "".join(f"`{part}`" if n % 2 else _plain(part) for n, part in enumerate(parts))


def _plain(text: str) -> str:
    text = re.sub(r"([\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:]))", r"\\\1", text)
    return re.sub(r"&(?=\\?#?\w+;)", "&amp;", text).replace("<", "&lt;")


def paragraph(text: str) -> str:
    """Also keeps a label at the start of a line from beginning a list or a quotation."""
    return re.sub(r"^(\d*)([-+>.)])", r"\1\\\2", escape(text).lstrip())


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def render_markdown(table: Table) -> list[str]:
    columns = table.columns or [Column("status")]
    # The column of cases is left out where there is only one.
    skip = 0 if any(section.title for section in table.sections) else 1
    rules = ["---" if column.left else "--:" for column in columns]
    text = [
        f"**{escape(table.title)}**",
        "",
        table_row(["case", "row", *(escape(column.heading) for column in columns)][skip:]),
    ]
    text.append(table_row(["---", "---", *rules][skip:]))
    for section in table.sections:
        for position, line in enumerate(section.lines):
            cells = line.cells or [*[""] * (len(columns) - 1), f"{line.status}: {line.reason}"]
            title = "" if position else section.title
            text.append(table_row([escape(cell) for cell in [title, line.name, *cells][skip:]]))
    return [*text, "", *bullets(table.notes)]


def bullets(notes: Iterable[str]) -> list[str]:
    return [f"- {escape(note)}" for note in notes]


def folded(blocks: Iterable[list[str]]) -> list[list[str]]:
    """Hides blocks of lines until the reader opens them."""
    return [["<details><summary>Details</summary>"], *blocks, ["</details>"]]
