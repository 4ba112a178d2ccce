"""Renders a report as JUnit XML: one test case for each rule, and for each case of a suite."""

from __future__ import annotations

import textwrap
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from crewtrace.model.case_results import CaseResult, SuiteReport
from crewtrace.model.results import Report, RuleResult
from crewtrace.report import cases, changes, phrases, terminal
from crewtrace.text import one_line, printable

_WIDTH = 100
_MOST_RUNS = 20
_ELEMENTS = {"fail": "failure", "undecided": "error", "untriggered": "skipped"}
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}  # beyond what `printable` spells out


def render(report: Report, store: str | None) -> str:
    changed = terminal.plain(changes.lines(report.changes, _WIDTH)) if report.changes else ""
    summary = cases.summary(report) if isinstance(report, SuiteReport) else phrases.summary(report)
    suites, suite = skeleton(report.verdict, summary)
    if isinstance(report, SuiteReport):
        for each in report.cases:
            _add_case(suite, each)
        report = cases.without_own_rules(report)
    for result in report.rules:
        _add_rule(suite, result, store, changed)
    said = [*report.messages, *(cases.remarks(report) if isinstance(report, SuiteReport) else ())]
    if report.messages and report.verdict == "undecided":  # red, even when no one rule is
        case = SubElement(suite, "testcase", classname="crewtrace", name="the check is decided")
        SubElement(case, "error", type="undecided", message=". ".join(report.messages))
    if said:
        SubElement(suite, "system-out").text = "\n".join(said)
    return as_xml(suites, suite)


def skeleton(verdict: str, summary: str) -> tuple[Element, Element]:
    """Begin a document. Return its root, and the element that takes the test cases."""
    suites = Element("testsuites", name="crewtrace")
    suite = SubElement(suites, "testsuite", name="crewtrace")
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="verdict", value=verdict)
    SubElement(properties, "property", name="summary", value=summary)
    return suites, suite


def as_xml(suites: Element, suite: Element) -> str:
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for total, path in counts.items():
        suites.set(total, str(len(suite.findall(path))))
    suite.attrib |= {**suites.attrib, "skipped": str(len(suite.findall("*/skipped"))), "time": "0"}
    ElementTree.indent(suites)
    xml = printable(ElementTree.tostring(suites, encoding="unicode")).translate(_NOT_XML)
    ascii_xml = xml.encode("ascii", "xmlcharrefreplace").decode()  # right in any encoding
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ascii_xml}\n'


def _add_case(suite: Element, result: CaseResult) -> None:
    time = f"{result.duration_s or 0:.3f}"
    case = SubElement(suite, "testcase", classname="crewtrace.cases", name=result.name, time=time)
    message = one_line(result.message.partition("\n")[0], 300)
    if result.tolerated:  # the command passes, so nothing here may be red
        SubElement(case, "skipped", message=f"within what its rules allow: {message}")
    elif result.verdict == "skipped":
        SubElement(case, "skipped", message=message)
    elif result.verdict != "pass":
        element = SubElement(case, _ELEMENTS[result.verdict], message=message, type=result.verdict)
        element.text = result.message


def _add_rule(suite: Element, result: RuleResult, store: str | None, changed: str) -> None:
    case = SubElement(suite, "testcase", classname="crewtrace", name=result.name, time="0")
    verdict = phrases.shown_verdict(result)
    text = textwrap.dedent(terminal.plain(terminal.details(result, store, _WIDTH, _MOST_RUNS)))
    if verdict in ("fail", "undecided") and changed:
        text += f"\n\nWhat changed\n{changed}"
    if verdict in _ELEMENTS:
        findings = (each.message for each in (*result.violations[:1], *result.doubts[:1]))
        reason = next(iter([*result.messages, *(c.message for c in result.comparisons)]), None)
        message = ": ".join(filter(None, [phrases.extent(result), reason or next(findings, None)]))
        element = SubElement(case, _ELEMENTS[verdict], message=one_line(message, 300))
        if verdict != "untriggered":
            element.set("type", verdict)
            element.text = text
    elif verdict == "warn":
        SubElement(case, "system-out").text = f"warning: {phrases.extent(result)}\n{text}"
    elif text:
        SubElement(case, "system-out").text = text
