"""Charts whose HTML keeps labels as text.

Altair writes a chart's JSON into a script element as it is, where a label that holds `</script>`
would end the script and become markup.
"""

from __future__ import annotations

import json
from typing import Any

import altair as alt


class _ScriptSafe(json.JSONEncoder):
    def encode(self, o: Any) -> str:
        return super().encode(o).replace("<", "\\u003c")


class _Escaping:
    def to_html(self: Any, *args: Any, json_kwds: Any = None, **options: Any) -> Any:
        return super().to_html(*args, json_kwds=_safely(json_kwds), **options)  # type: ignore[misc]

    def save(self: Any, *args: Any, json_kwds: Any = None, **options: Any) -> Any:
        return super().save(*args, json_kwds=_safely(json_kwds), **options)  # type: ignore[misc]

    def _repr_mimebundle_(self: Any, *args: Any, **options: Any) -> Any:
        name, settings = alt.renderers.active, alt.renderers.options
        if name not in ("default", "html", "colab", "kaggle", "zeppelin"):
            return super()._repr_mimebundle_(*args, **options)  # type: ignore[misc]
        with alt.renderers.enable(
            name, **settings | {"json_kwds": _safely(settings.get("json_kwds"))}
        ):
            return super()._repr_mimebundle_(*args, **options)  # type: ignore[misc]


def _safely(options: dict[str, Any] | None) -> dict[str, Any]:
    return {"cls": _ScriptSafe, **(options or {})}


class LayerChart(_Escaping, alt.LayerChart):
    pass


class ConcatChart(_Escaping, alt.ConcatChart):
    pass
