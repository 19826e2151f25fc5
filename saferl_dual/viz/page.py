"""Renders one HTML page that embeds its pictures, runs no script and makes no request."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2


@dataclass(frozen=True)
class Section:
    """A section of a page. All its text is escaped. `pictures` are PNGs by caption; the table starts with its head."""

    title: str
    sentences: Sequence[str] = ()
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    table: Sequence[Sequence[str]] = ()
    code: str = ""
    small_pictures: bool = False


def render(title: str, verdict: str, headline: str, sections: Sequence[Section], generator: str) -> bytes:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    page = template.render(title=title, verdict=verdict, headline=headline, sections=sections, generator=generator)
    return page.encode(errors="replace")
