"""Builds a session log's timeline, in the same pass as its audit.

A timeline lists every turn that was ever started, and marks those that were rolled back. It goes
by the counts of turns in each record and not by the operations, since damage may have taken the
start of a turn or a rollback.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from pyrsistent import thaw

from turncontext.fragments.catalog import SECTIONS, rank_for_sending
from turncontext.fragments.extras import Section, State
from turncontext.reports.chart import Chart, SeenRequest, SettingsBySection
from turncontext.reports.labels import ToolsByName
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import LogLine, format_turn_id
from turncontext.reports.timeline import (
    WITHIN_THE_TURN,
    Citation,
    Mark,
    RequestFault,
    SectionFields,
    Timeline,
    TimelineRequest,
    TimelineTurn,
)
from turncontext.rules.statements import Statement, is_value_of
from turncontext.rules.tools import get_json_by_name
from turncontext.session.entries import read_messages
from turncontext.session.records import Origin, Record
from turncontext.tokens import Tally, estimate_item_tokens

# The kinds of record after which the history is ready to be sent.
_COMPLETE_A_REQUEST = ("turn", "prompt", "mid_turn_compaction")


class _SurvivingTurn(NamedTuple):
    turns: int  # how many the session had at the time; a rollback to fewer undoes this one
    turn: TimelineTurn


class _OutlivingRequest(NamedTuple):
    """A request made after a rollback. It is listed under the turn that was rolled back."""

    turns: int  # as for `_SurvivingTurn`
    request: TimelineRequest


class LogTimelineBuilder:
    """Is given a log's lines in order, and builds the timeline."""

    def __init__(self) -> None:
        self._auditor = LogAuditor(redact=False)
        self._chart = Chart()
        self._surviving: list[_SurvivingTurn] = []
        self._outliving: list[_OutlivingRequest] = []
        self._settings: SettingsBySection = {}
        self._settings_lines: dict[str, int] = {}  # where each section got its value
        self._citations: tuple[Citation, ...] = ()  # at the last request
        self._token_totals = [Tally()]  # the size of the history's first 0, 1, 2... entries

    def read(self, line: LogLine) -> None:
        """Take in the log's next line."""
        faults = self._auditor.read(line)
        record = line.record
        if record is None:
            self._chart.bytes["damaged"] += line.size
            return
        self._chart.bytes[record.op] += line.size
        self._follow_settings(line)
        self._follow_tokens(line)
        self._follow_turns(line, record)
        if not self._chart.turns:
            if record.origin or record.kind in ("adoption", "prompt"):
                self._chart.inherit(self._settings)
        elif record.kind in _COMPLETE_A_REQUEST:
            self._add_request(line, faults)
        if record.usage:
            self._chart.add_usage(line.turn_number, line.number, record.usage)
        if record.origin:
            self._mark_origin(line, record.origin)
        else:
            self._mark_event(line, record)

    def build_timeline(self, name: str, dialect: str | None) -> Timeline:
        """Return the timeline of the lines read. Call it once."""
        if not self._chart.turns:
            self._chart.inherit(self._settings)
        return self._chart.finish(self._auditor.build_report(name, dialect))

    def _follow_turns(self, line: LogLine, record: Record) -> None:
        """Mark what the record shows to be rolled back, and add the turn that it starts."""
        while self._surviving and self._surviving[-1].turns > record.earlier_turns:
            self._surviving.pop().turn.rolled_back = True
        while self._outliving and self._outliving[-1].turns > record.earlier_turns:
            self._outliving.pop().request.outlives_turn = False
        number = line.turn_number
        last_number = self._chart.turns[-1].number if self._chart.turns else 0
        # A turn whose start was lost is listed from its first request that is left.
        is_first_trace = number > last_number and record.kind in _COMPLETE_A_REQUEST
        if record.op == "turn" or is_first_trace:
            turn = self._chart.add_turn(number, format_turn_id(number), line.number)
            self._surviving.append(_SurvivingTurn(record.turns, turn))

    def _add_request(self, line: LogLine, faults: list[RequestFault]) -> None:
        in_force = self._auditor.statements.by_section.values()
        citations = tuple(sorted(in_force, key=lambda citation: citation.line))
        if citations != self._citations:  # requests with equal citations share one tuple
            self._citations = citations
        request = SeenRequest(
            line=line.number,
            tokens=self._token_totals[-1].tokens,
            statements=self._citations,
            settings=self._settings,
            settings_lines=self._settings_lines,
            faults=faults,
        )
        self._chart.add_request(request)
        turn = self._chart.turns[-1]
        last = turn.requests[-1]
        was_added = last.line == line.number  # the chart leaves out one that is like the last
        if turn.rolled_back and was_added:
            last.outlives_turn = True
            self._outliving.append(_OutlivingRequest(line.after.turns, last))

    def _follow_settings(self, line: LogLine) -> None:
        old = line.before.settings
        new = line.after.settings
        if old is new:
            return
        changed = {section for section in {*old, *new} if old.get(section) != new.get(section)}
        self._settings_lines |= dict.fromkeys(changed, line.number)
        settings = {}
        for section in _list_in_send_order(new):
            if section in changed:
                settings[section] = _build_fields(section, new[section])
            else:
                settings[section] = self._settings[section]
        self._settings = settings

    def _follow_tokens(self, line: LogLine) -> None:
        """Drop the totals of the entries that are gone, and measure only the new ones."""
        history = line.after.history
        totals = self._token_totals
        entries_kept = 0 if line.is_checkpoint else history.size
        del totals[entries_kept + 1 :]
        for message in read_messages(history.shape, history.list_entries(start=len(totals) - 1)):
            totals.append(totals[-1].add(message, estimate_item_tokens(message.raw)))

    def _mark_origin(self, line: LogLine, origin: Origin) -> None:
        parent = origin.session or "a session in memory"
        if origin.kind == "spawn":
            detail = f"a sub-agent of {parent}, which had {origin.turn} turn(s)"
        else:
            detail = f"from {parent}, with {origin.turn} of its turns"
            # A fork's log begins with its parent's lines, so every turn so far is inherited.
            for turn in reversed(self._chart.turns):
                if turn.inherited:
                    break
                turn.inherited = True
        mark = Mark(origin.kind, line.turn_number, line.number, detail, origin.session)
        self._chart.marks.append(mark)

    def _mark_event(self, line: LogLine, record: Record) -> None:
        match record.kind:
            case "rollback":
                count = line.before.turns - line.after.turns
                mark = Mark("rollback", line.turn_number, line.number, f"{count} turn(s)")
            case "adoption":
                mark = Mark("adoption", line.turn_number, line.number)
            case "compaction":
                mark = Mark("compaction", line.turn_number, line.number)
            case "mid_turn_compaction" | "provider_compaction":
                mark = Mark("compaction", line.turn_number, line.number, WITHIN_THE_TURN)
            case _:
                return
        self._chart.marks.append(mark)


def _list_in_send_order(settings: Mapping[str, Statement]) -> list[str]:
    return sorted(settings, key=lambda section: rank_for_sending(section, settings[section].role))


def _build_fields(section: str, statement: Statement) -> SectionFields:
    """Return a section's value by field, or its text if the log has no value for it.

    The fields are in their class's order, since a persistent map's differs from run to run.
    """
    # The value of a statement that can be amended is plain data already.
    value = statement.value if statement.form else thaw(statement.value)
    if not isinstance(value, dict):
        return {"text": statement.text}
    if tools := get_json_by_name(value):
        return ToolsByName({name: json.loads(tools[name]) for name in sorted(tools)})
    if is_value_of(State, value):
        return {name: value[name] for name in State.__struct_fields__}
    declared = SECTIONS.get(section, Section).__struct_fields__
    names = [name for name in declared if name in value]
    names += sorted(value.keys() - declared)
    return {name: _sort_keys(value[name]) for name in names if value[name] not in (None, [])}


def _sort_keys(value: object) -> object:
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_sort_keys, value))
    return value
