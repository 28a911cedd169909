"""Fills the template. The page holds all that it needs, and its policy lets it load nothing."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup

from dlbench.report.cases import printable
from dlbench.report.charts.drawing import NARROW, draw
from dlbench.report.page.outline import PageOutline

ROWS_AT_A_TIME = 100


@dataclass(frozen=True)
class Drawn:
    stem: str  # Of its files.
    title: str
    files: dict[str, bytes]  # By suffix.
    narrow: bytes  # As SVG, for a phone.

    @property
    def inline(self) -> list[Markup]:
        """matplotlib has escaped the text. Its groups' ids would repeat from chart to chart."""
        texts = [svg.decode() for svg in (self.files["svg"], self.narrow)]
        return [
            Markup(re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])) for text in texts
        ]


def slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("'", "")).strip("-")


def draw_all(outline: PageOutline, kinds: Sequence[str]) -> dict[str, list[Drawn]]:
    """Draws every chart of the page, by topic."""
    return {
        topic.title: [
            Drawn(
                f"{slug(topic.title)}-{number}",
                chart.title,
                dict(zip(kinds, draw(chart, kinds), strict=True)),
                *draw(chart, ["svg"], NARROW),
            )
            for number, chart in enumerate(topic.charts, 1)
        ]
        for topic in outline.topics
    }


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _plain(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render_page(outline: PageOutline, drawn: dict[str, list[Drawn]]) -> str:
    script = _asset("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
    )
    environment.filters["slug"] = slug
    page = environment.from_string(_asset("page.html")).render(
        page=outline,
        drawn=drawn,
        at_a_time=ROWS_AT_A_TIME,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # So that it is the same in any terminal's encoding. The style and the script are ASCII.
    return page.encode("ascii", "xmlcharrefreplace").decode()
