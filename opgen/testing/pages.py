"""Fills the templates of generated tests and of the report."""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any

import jinja2


@functools.cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Template(
        resources.files("opgen.templates").joinpath(name).read_text(encoding="utf-8"),
        autoescape=".html" in name,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render_template(template: str, /, **values: Any) -> str:
    return _template(template).render(values)
