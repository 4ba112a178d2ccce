"""Renders the frame that every page shares: templates, inlined assets and the security policy."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from crewtrace import text
from crewtrace.model.violation_text import show_command
from crewtrace.report.html import direction
from crewtrace.report.phrases import findings, pass_chance, shown_verdict

_STYLES = ("page.css", "controls.css", "report.css", "waterfall.css", "cases.css")
_SCRIPTS = ("unpack.js", "elements.js", "case_view.js", "case_list.js", "reveal.js")


def page(template: str, **context: object) -> str:
    return environment().get_template(template).render(context)


def fragment(template: str, **context: object) -> Markup:
    return Markup(page(template, **context))


@cache
def environment(*packages: str, more_style: str = "", served_script: str = "") -> Environment:
    """Build the Jinja environment. Templates of other `packages` can extend the frame.

    A served page has a script of its own, and may send forms and requests to its server.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in ("crewtrace.report.html", *packages)]),
        autoescape=True,
        finalize=visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count=text.count,
        line=direction.line,
        passage=direction.passage,
        number="{:,.0f}".format,
        findings=findings,
        pass_chance=pass_chance,
        short_id=text.short_id,
        show_command=show_command,
        shown_verdict=shown_verdict,
    )
    style = "".join(map(_asset, _STYLES)) + more_style
    script = served_script or "".join(map(_asset, _SCRIPTS))
    server = "self" if served_script else "none"
    # Only these two texts may run or style, so even a slip in escaping could load nothing.
    policy = (
        f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        f"img-src data:; base-uri 'none'; form-action '{server}'; connect-src '{server}'"
    )
    environment.globals.update(style=Markup(style), script=Markup(script), policy=policy)
    return environment


def visible(value: object) -> object:
    """Escape control characters and bidirectional overrides, which could disguise text."""
    if isinstance(value, str) and not isinstance(value, Markup | direction.Ordered):
        return text.printable(value.replace("\r\n", "\n"))
    return value


def _asset(name: str) -> str:
    return (files("crewtrace.report.html") / "assets" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
