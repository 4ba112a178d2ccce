"""The frame that every page shares: templates, inlined assets and the security policy."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from crewtrace import text
from crewtrace.report.html.summary import standing
from crewtrace.report.terminal import show_command, whereabouts

_STYLES = ("page.css", "report.css", "waterfall.css")


def page(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


def fragment(template: str, **context: object) -> Markup:
    return Markup(page(template, **context))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("crewtrace.report.html"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count=text.count,
        line=text.one_line,
        number="{:,.0f}".format,
        short_id=text.short_id,
        show_command=show_command,
        standing=standing,
        whereabouts=whereabouts,
    )
    style, script = "".join(map(_asset, _STYLES)), _asset("reveal.js")
    # Only these two texts may run or style, so even a slip in escaping could load nothing.
    policy = (
        f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment.globals.update(style=Markup(style), script=Markup(script), policy=policy)
    return environment


def _visible(value: object) -> object:
    """Control characters and bidirectional overrides could make text read as something else."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.printable(value.replace("\r\n", "\n"))
    return value


def _asset(name: str) -> str:
    return (files("crewtrace.report.html") / "assets" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
