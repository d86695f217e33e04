"""Keeping labels as text in a chart's HTML.

Altair writes a chart's JSON into a script element as it is, where a label that holds `</script>`
would end the script and become markup. So a chart never holds such text as it is, but
with `\\u003c` for `<`, in a form that Vega reads back to the same text. Since the chart itself is
safe, so is any chart that it is joined into.
"""

from __future__ import annotations

import json
import re
from typing import Any, TypeVar

import altair as alt

T = TypeVar("T")

MARKUP = re.compile(r"</script|<!--", re.IGNORECASE)
"""The only markup that an HTML parser acts on inside a script element."""


def inline_data(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The rows as they are or, if they hold markup, as JSON text for Vega to parse."""
    if any(_has_markup(value) for row in rows for value in row.values()):
        return {"values": _as_safe_json(rows), "format": {"type": "json"}}
    return {"values": rows}


def escaped(part: T) -> T:
    """Rewrite the titles and scale domains that hold markup, in place."""
    if isinstance(part, list):
        for item in part:
            escaped(item)
    elif isinstance(part, alt.SchemaBase | dict):
        for name, value in (part if isinstance(part, dict) else part._kwds).items():
            if name in ("text", "subtitle") and _has_markup(value):
                part[name] = alt.ExprRef(_as_safe_json(value))
            elif name == "title" and _has_markup(value):
                # An axis or a legend takes no expression, so an invisible word joiner follows "<".
                part[name] = value.replace("<", "<\N{WORD JOINER}")
            elif name == "domain" and _has_markup(value):
                part[name] = [alt.ExprRef(_as_safe_json(item)) for item in value]
            elif name != "data":
                escaped(value)
    return part


def _has_markup(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_has_markup, value))
    return isinstance(value, str) and MARKUP.search(value) is not None


def _as_safe_json(value: object) -> str:
    return json.dumps(value).replace("<", "\\u003c")
