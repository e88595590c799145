"""Fills the HTML templates, and hands out the files of a page. Every value in a template is escaped."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from importlib import resources
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup, escape

from tune.core.errors import needing
from tune.views.text import counted, printable

ASSETS = resources.files("tune.web") / "static"

_CODE = re.compile(r"`([^`\n]+)`")
_ADDS_MAP_STYLE = re.compile(r'!document\.getElementById\("[0-9a-f]{64}"\)')
"""The test by which plotly adds a style sheet for maps. A page's policy would refuse that, with an error."""


def _printable(value: Any) -> Any:
    return value if hasattr(value, "__html__") else printable(str(value))


def _with_code(text: str) -> Markup:
    """Sentences are written for a terminal too, where a command stands between backticks."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(printable(text)))))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("tune.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.filters["counted"] = counted
_ENVIRONMENT.filters["as_attribute"] = json.dumps
_ENVIRONMENT.filters["with_code"] = _with_code


def render(template: str, **values: Any) -> str:
    """A page or a panel from `templates/`. A missing name is an error."""
    return _ENVIRONMENT.get_template(template).render(values)


def as_json(value: Any) -> str:
    """For a `script` element, which any `<` might end."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def asset(name: str) -> str:
    """A script or a style sheet from `static/`."""
    return (ASSETS / name).read_text("utf-8")


def digest_for_policy(source: str) -> str:
    """How a content security policy names the one script or style that has this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def plotly_script() -> str:
    """From plotly's own package, so that no page needs the network."""
    with needing("The report", "plotly", "plotly"):
        from plotly.offline import get_plotlyjs
    return _ADDS_MAP_STYLE.sub("false", get_plotlyjs())
