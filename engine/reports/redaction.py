"""Takes out of a report what its sentences did not already leave out."""

import re

from msgspec.structs import replace

from turncontext.reports.findings import FileReport

_RELEASE = re.compile(r"\d+\.\d+\.\d+(-[a-z]+[.\d]*)?")
_GENERATED_ID = re.compile(r"[0-9a-f-]{1,36}|turn-\d+")


def redacted(report: FileReport) -> FileReport:
    """An id or a release that does not look like one could hold anything."""
    findings = [
        replace(finding, turn_ids=list(filter(_GENERATED_ID.fullmatch, finding.turn_ids)))
        for finding in report.findings
    ]
    release = report.release if _RELEASE.fullmatch(report.release or "") else None
    return replace(report, path="(redacted)", release=release, findings=findings)
