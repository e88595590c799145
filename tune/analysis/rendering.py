"""Fills the HTML templates in `templates/`. Every value is escaped, and a missing name is an error."""

from __future__ import annotations

from typing import Any

import jinja2

from tune.views.text import counted, printable


def _printable(value: Any) -> Any:
    return value if hasattr(value, "__html__") else printable(str(value))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("tune.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["counted"] = counted
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, **values: Any) -> str:
    """A page, or one panel by itself: `render(panel.template, panel=panel)`."""
    return _ENVIRONMENT.get_template(template).render(values)


def json_size(value: Any) -> int:
    """How many bytes the value takes in a page, as `tojson` writes it."""
    return len(_ENVIRONMENT.call_filter("tojson", value))
