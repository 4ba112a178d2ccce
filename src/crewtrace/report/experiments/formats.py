"""Lays out an experiment's outline as text, Markdown, JUnit and HTML."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from rich.text import Text

from crewtrace.model.experiment_results import VariantsReport
from crewtrace.report import junit, markdown, phrases, table, terminal
from crewtrace.report.experiments.outline import Item, Outline, Table, tone
from crewtrace.report.line_wrap import inline, wrapped
from crewtrace.text import one_line, printable

_INDENT = "      "
_WIDTH = 100


def lines(outline: Outline, width: int) -> Iterator[Text]:
    for each in outline.tables:
        yield from (*_table_lines(each, width), Text())
    for item in outline.items:
        yield from _item_lines(item, width)
    if outline.items:
        yield Text()
    for note in outline.notes:
        yield from wrapped(inline(note, "dim"), width)
    report = outline.report
    yield from wrapped(Text.assemble(_label(report.verdict), ": ", inline(report.summary)), width)


def as_markdown(outline: Outline) -> str:
    report = outline.report
    sections = [
        f"## {markdown.MARKS[tone(report.verdict)]} crewtrace {outline.command}: {report.verdict}",
        markdown.fenced(terminal.plain(wrapped(inline(report.summary), _WIDTH)), "text"),
        *(markdown.table(each.titles, each.rows) for each in outline.tables),
    ]
    for item in outline.items:
        heading = f"### {markdown.MARKS[tone(item.label)]} {item.label} {markdown.code(item.title)}"
        body = terminal.plain(_details(item, _WIDTH))
        sections.append(f"{heading}\n\n{markdown.fenced(body, 'diff')}" if body else heading)
    notes = (line for note in outline.notes for line in wrapped(inline(note), _WIDTH))
    return markdown.within_the_limit([*sections, markdown.fenced(terminal.plain(notes), "text")])


def as_junit(outline: Outline) -> str:
    """Give the verdict as one test. An item is red only where it makes the command so."""
    report, classname = outline.report, f"crewtrace.{outline.command}"
    suites, suite = junit.skeleton(report.verdict, report.summary)
    whole = SubElement(suite, "testcase", classname=classname, name=outline.command)
    if report.exit_code:
        _mark(whole, "error" if report.verdict == "undecided" else "failure", report.summary)
    for item in outline.items:
        name = one_line(" ".join([item.title, *item.diff]), 300)
        case = SubElement(suite, "testcase", classname=classname, name=name)
        body = terminal.plain(_details(item, _WIDTH))
        if tone(item.label) == "pass":
            SubElement(case, "system-out").text = body
        else:
            red = "failure" if tone(item.label) == "fail" else "error"
            _mark(case, red if report.exit_code else "skipped", item.label).text = body
    SubElement(suite, "system-out").text = "\n".join(outline.notes)
    return junit.as_xml(suites, suite)


def as_html(outline: Outline) -> str:
    from crewtrace.report.html import charts  # Jinja is slow to import
    from crewtrace.report.html.page import page

    report = outline.report
    plot = charts.quality_by_cost(report) if isinstance(report, VariantsReport) else None
    return page("experiment.html", outline=outline, report=report, plot=plot, tone=tone)


def _mark(case: Element, tag: str, message: str) -> Element:
    return SubElement(case, tag, message=one_line(message, 300))


def _label(word: str) -> tuple[str, str]:
    return word.upper(), phrases.STYLES[tone(word)]


def _item_lines(item: Item, width: int) -> Iterator[Text]:
    yield from wrapped(
        Text.assemble(_label(item.label), "  ", inline(item.title)), width, _INDENT, ""
    )
    yield from _details(item, width)


def _details(item: Item, width: int) -> Iterator[Text]:
    for line in item.diff:
        style = "red" if line[0] == "-" else "green"
        yield from wrapped(inline(line[1:], style), width, line[0].ljust(len(_INDENT)))
    for note in item.notes:
        yield from wrapped(inline(note), width, _INDENT)
    yield from (Text(f"{_INDENT}  {printable(line)}", "cyan") for line in item.code.splitlines())


def _table_lines(each: Table, width: int) -> Iterator[Text]:
    """Lay out a table, in several if its columns of figures do not fit beside each other."""
    names, *rest = (
        table.Column(one_line(title, 30), [(table.flat(row[n]), "") for row in each.rows], n > 0)
        for n, title in enumerate(each.titles)
    )
    room = width - min(names.width, 36)
    while rest:
        fitting = max(n for n in range(1, len(rest) + 1) if n == 1 or table.fits(rest[:n], room))
        yield from (Text.assemble(*line) for line in table.table([names, *rest[:fitting]], width))
        rest = rest[fitting:]
        yield from [Text()] * bool(rest)
