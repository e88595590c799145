"""HTML in which text is escaped unless it is marked as markup."""

from __future__ import annotations

import html
from collections.abc import Iterable

from tune.views.text import printable


class Markup(str):
    """HTML that is safe as it stands."""


def tag(name: str, *children: str, **attributes: str) -> Markup:
    """`kind` is the class."""
    listed = "".join(
        f' {"class" if key == "kind" else key}="{html.escape(value)}"' for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, Markup) else html.escape(printable(each)) for each in children)
    return Markup(f"<{name}{listed}>{inner}</{name}>")


def table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", title) for title in titles)))
    return tag("table", head, tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)))
