"""A report for a terminal and for a CI system, and the folder that holds all its forms."""

import re
from datetime import datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from quorumex.chaos.check.history import History
from quorumex.chaos.drills.report.html import page
from quorumex.chaos.drills.report.verdict import Report

_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_all(report: Report, history: History, folder: Path) -> None:
    """Write report.json, junit.xml and report.html into `folder`."""
    (folder / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    (folder / "junit.xml").write_text(junit(report), encoding="utf-8")
    (folder / "report.html").write_text(page(report, history), encoding="utf-8")


def summary(report: Report) -> list[str]:
    """Return the lines that a terminal shows."""
    figures = report.figures
    lines = [
        f"{report.drill}: {report.verdict.upper()}",
        f"  writes    {figures.acknowledged} acknowledged, {figures.unknown} unknown, "
        f"{figures.not_applied} not applied; {figures.reads} reads; {figures.events} events",
        f"  latency   p50 {figures.p50_ms:g} ms, p99 {figures.p99_ms:g} ms",
        f"  failover  {figures.failover_ms:g} ms at worst; {len(report.faults)} faults, "
        f"{figures.leader_changes} changes of leader",
    ]
    if figures.sharded:
        lines.append(f"  flow      {figures.sharded}")
    for label, result in (("passed  ", "passed"), ("skipped ", "not_checked")):
        if names := [check.name for check in report.checks if check.result == result]:
            lines.append(f"  {label}  {', '.join(names)}")
    for check in report.checks:
        if check.result == "failed":
            lines += (f"  FAILED    {check.name}: {message}" for message in check.messages)
    return lines + [f"  ERROR     {error}" for error in report.errors]


def junit(report: Report) -> str:
    """Return the report as JUnit XML, with a test case for each check."""
    start, end = map(datetime.fromisoformat, (report.started_utc, report.ended_utc))
    suite = Element("testsuite", name=f"quorumex.{report.drill}", timestamp=report.started_utc[:19])
    suite.set("time", f"{(end - start).total_seconds():.3f}")
    properties = SubElement(suite, "properties")
    for name in ("cluster", "cluster_kind", "cluster_version", "version", "seed", "shard"):
        SubElement(properties, "property", name=name, value=str(getattr(report, name)))

    def add_case(name: str, tag: str | None, messages: list[str]) -> None:
        case = SubElement(suite, "testcase", classname=f"quorumex.{report.drill}", name=name)
        if tag is not None:
            SubElement(case, tag, message=messages[0]).text = "\n".join(messages)

    errors = report.errors or (["interrupted"] if report.verdict == "interrupted" else [])
    add_case("completed", "error" if errors else None, errors)
    for check in report.checks:
        tag = {"failed": "failure", "not_checked": "skipped"}.get(check.result)
        add_case(check.name, tag, check.messages)
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
