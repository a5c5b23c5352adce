"""Builds a session log's timeline in the same pass as its audit."""

from collections.abc import Mapping
from itertools import takewhile

from pyrsistent import thaw

from turncontext.fragments.catalog import SECTIONS, send_order
from turncontext.fragments.extras import Section, State
from turncontext.reports.chart import Chart, SeenRequest, SettingsBySection
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import LogLine, turn_id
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
from turncontext.session.entries import items_of
from turncontext.session.records import Origin
from turncontext.session.state import SessionState
from turncontext.tokens import estimate_item_tokens

_COMPLETE_A_REQUEST = ("turn", "prompt", "mid_turn_compaction")


class LogCharter:
    def __init__(self, start: SessionState) -> None:
        self._auditor = LogAuditor(start, redact=False)
        self._chart = Chart()
        # Each with the session's count of turns at the time, which a damaged line cannot shift.
        self._surviving: list[tuple[int, TimelineTurn]] = []
        self._outliving: list[tuple[int, TimelineRequest]] = []
        self._settings: SettingsBySection = {}
        self._settings_lines: dict[str, int] = {}
        self._statements: tuple[Citation, ...] = ()  # at the last request
        self._sizes = [0]  # the tokens of the window's first 0, 1, 2… entries

    def read(self, line: LogLine) -> None:
        faults, record = self._auditor.read(line), line.step.record
        self._chart.bytes[record.op if record else "damaged"] += line.step.size
        if record is None:
            return
        what = record.reason or record.op
        self._follow_settings(line)
        self._follow_size(line, is_checkpoint=record.op == "checkpoint")
        self._follow_turns(line, what)
        if not self._chart.turns:
            if record.origin or what in ("adoption", "prompt"):
                self._chart.inherit(self._settings)
        elif what in _COMPLETE_A_REQUEST:
            self._add_request(line.number, line.step.after.turns, faults)
        if record.origin:
            self._mark_origin(line, record.origin)
        else:
            self._mark(line, what)

    def timeline(self, name: str) -> Timeline:
        if not self._chart.turns:
            self._chart.inherit(self._settings)
        return self._chart.timeline(self._auditor.report(name))

    def _follow_turns(self, line: LogLine, what: str) -> None:
        """Goes by the counts in each record, since a turn's start or a rollback may be lost."""
        number, count, turns = line.turn_number, line.step.after.turns, self._chart.turns
        kept = count - (what == "turn")
        while self._surviving and self._surviving[-1][0] > kept:
            self._surviving.pop()[1].rolled_back = True
        while self._outliving and self._outliving[-1][0] > kept:
            self._outliving.pop()[1].outlives_turn = False
        is_new = number > (turns[-1].number if turns else 0)
        if what == "turn" or (is_new and what in _COMPLETE_A_REQUEST):
            turn = self._chart.add_turn(number, turn_id(number), line.number)
            self._surviving.append((count, turn))

    def _add_request(self, line: int, turns: int, faults: list[RequestFault]) -> None:
        in_force = self._auditor.statements.by_section.values()
        said = tuple(sorted(in_force, key=lambda one: one.line))
        if said != self._statements:
            self._statements = said
        tokens, lines = self._sizes[-1], self._settings_lines
        self._chart.add_request(
            SeenRequest(line, tokens, self._statements, self._settings, lines, faults)
        )
        turn = self._chart.turns[-1]
        if turn.rolled_back and turn.requests[-1].line == line:
            turn.requests[-1].outlives_turn = True
            self._outliving.append((turns, turn.requests[-1]))

    def _follow_settings(self, line: LogLine) -> None:
        old, new = line.step.before.settings, line.step.after.settings
        if old is new:
            return
        changed = {s for s in {*old, *new} if old.get(s) != new.get(s)}
        self._settings_lines |= dict.fromkeys(changed, line.number)
        self._settings = {
            section: _fields(section, new[section])
            if section in changed
            else self._settings[section]
            for section in _in_send_order(new)
        }

    def _follow_size(self, line: LogLine, is_checkpoint: bool) -> None:
        """Only the entries that are new are measured."""
        window, sizes = line.step.after.window, self._sizes
        del sizes[1 if is_checkpoint else window.standing.size + 1 :]
        for item in items_of(window.entries[len(sizes) - 1 :]):
            sizes.append(sizes[-1] + estimate_item_tokens(item))

    def _mark_origin(self, line: LogLine, origin: Origin) -> None:
        """A fork's log copies its parent's lines, while a sub-agent's starts from a checkpoint."""
        parent = origin.session or "a session in memory"
        if origin.kind == "spawn":
            detail = f"a sub-agent of {parent}, which had {origin.turn} turn(s)"
        else:
            for turn in takewhile(lambda turn: not turn.inherited, reversed(self._chart.turns)):
                turn.inherited = True
            detail = f"from {parent}, with {origin.turn} of its turns"
        mark = Mark(origin.kind, line.turn_number, line.number, detail, origin.session)
        self._chart.marks.append(mark)

    def _mark(self, line: LogLine, what: str) -> None:
        marks, turn = self._chart.marks, line.turn_number
        if what == "rollback":
            count = line.step.before.turns - line.step.after.turns
            marks.append(Mark("rollback", turn, line.number, f"{count} turn(s)"))
        elif what == "adoption":
            marks.append(Mark("adoption", turn, line.number))
        elif what.endswith("compaction"):
            detail = "" if what == "compaction" else WITHIN_THE_TURN
            marks.append(Mark("compaction", turn, line.number, detail))


def _in_send_order(settings: Mapping[str, Statement]) -> list[str]:
    return sorted(settings, key=lambda section: send_order(section, settings[section].role))


def _fields(section: str, statement: Statement) -> SectionFields:
    """In the order of the class's fields, since a persistent map's differs from run to run."""
    value = statement.value if statement.form else thaw(statement.value)
    if not isinstance(value, dict):
        return {"text": statement.text}
    if is_value_of(State, value):
        return {name: value[name] for name in State.__struct_fields__}
    declared = SECTIONS.get(section, Section).__struct_fields__
    names = [*(name for name in declared if name in value), *sorted(value.keys() - declared)]
    return {name: _sorted(value[name]) for name in names if value[name] not in (None, [])}


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value
