"""JUnit XML: a suite for each file with findings, and one for the remaining rules."""

from __future__ import annotations

from collections import Counter, defaultdict
from xml.etree import ElementTree as XML

from trace_lint.report import wording
from trace_lint.report.model import ReportData

_OWN = "trace-lint"


def render(report: ReportData) -> str:
    suites: dict[str, list[XML.Element]] = defaultdict(list)
    uses: Counter[tuple[str, str]] = Counter()

    def case(suite: str, name: str) -> XML.Element:
        # Of cases with one class and name, GitLab keeps only the first.
        uses[suite, name] += 1
        name += f" #{uses[suite, name]}" if uses[suite, name] > 1 else ""
        suites[suite].append(XML.Element("testcase", classname=suite, name=name))
        return suites[suite][-1]

    for finding in report.findings:
        name = f"{finding.rule} ({finding.key})" if finding.key else finding.rule
        element = case(finding.locations[0].path if finding.locations else _OWN, name)
        if report.fails(finding):
            detail = XML.SubElement(element, "failure", type=finding.rule, message=finding.message)
        else:
            detail = XML.SubElement(element, "system-out")
        detail.text = f"{finding.severity}: {wording.one_paragraph(finding)}"
    fired = {finding.rule for finding in report.findings} | {c.rule for c in report.crashes}
    for rule in report.checked:
        if rule not in fired:
            case(_OWN, rule)
    for skip in report.skipped:
        name = f"{skip.rule} (in part)" if skip.partly else skip.rule
        XML.SubElement(case(_OWN, name), "skipped", message=skip.reason)
    for sentence in wording.describe_gaps(report):
        XML.SubElement(case(_OWN, "comparison"), "skipped", message=sentence)
    for crash in report.crashes:
        XML.SubElement(case(_OWN, crash.rule), "error", message=crash.error)

    for sentence in wording.describe_settings(report):
        XML.SubElement(case(_OWN, "settings"), "system-out").text = sentence
    root = XML.Element("testsuites", name=_OWN)
    for name, cases in suites.items():
        XML.SubElement(root, "testsuite", name=name).extend(cases)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib.update({key: str(len(list(element.iter(tag)))) for key, tag in tags.items()})
    XML.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{XML.tostring(root, encoding="unicode")}\n'
