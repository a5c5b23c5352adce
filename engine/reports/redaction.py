"""The last step of `audit --redact`. The auditors keep private text out of the messages."""

import re

from msgspec.structs import replace

from turncontext.reports.findings import FileReport

_RELEASE = re.compile(r"\d+\.\d+\.\d+(-[a-z]+[.\d]*)?")
_GENERATED_ID = re.compile(r"[0-9a-f-]{1,36}|turn-\d+")


def redacted(report: FileReport) -> FileReport:
    """Return a copy of the report without its path.

    A release or a turn id is free text in the file, so it stays only if it looks like one.
    """
    findings = []
    for finding in report.findings:
        safe_ids = [turn_id for turn_id in finding.turn_ids if _GENERATED_ID.fullmatch(turn_id)]
        findings.append(replace(finding, turn_ids=safe_ids))
    release = report.release
    if release is not None and not _RELEASE.fullmatch(release):
        release = None
    return replace(report, path="(redacted)", release=release, findings=findings)
