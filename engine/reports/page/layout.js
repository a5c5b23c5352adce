// Gives each request, value, event and fault its place on the chart's axis. Nothing is drawn here.
//
// A place is counted in turns from the left, and each thing has a `from` and a `to`. A turn's
// requests share its width equally. So if the third turn has two requests, they run from 2 to 2.5
// and from 2.5 to 3, and a compaction between them is at 2.5. An event has no width.
//
// Requests and events are the "stops": what the reader can choose. The `target` of a value, a fault
// or a finding is the stop that a click on it opens.

const turns = data.turns;
const axisLength = Math.max(1, turns.length);
const turnIndexByNumber = new Map(turns.map((turn, index) => [turn.number, index]));
const requests = placeRequests();
const lanes = data.lanes.map(placeLane);
const events = placeEvents();
const faultSpans = placeFaults();
// The sort is stable, so an event comes before a request that begins at the same place.
const stops = [...events, ...requests].sort((one, other) => one.from - other.from);

// Each of these two returns undefined if the file has no such turn or request.
function findTurn(number) {
  return turns[turnIndexByNumber.get(number)];
}

function findRequest(turnNumber, requestNumber) {
  return findTurn(turnNumber)?.requests[requestNumber - 1];
}

// Counts, by binary search, the leading members of a list that pass a test which the rest fail.
function countWhile(list, test) {
  let low = 0;
  let high = list.length;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (test(list[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Adds its place, its turn and its number within the turn to each request, and returns them all.
function placeRequests() {
  for (const [turnIndex, turn] of turns.entries()) {
    for (const [index, request] of turn.requests.entries()) {
      request.isRequest = true;
      request.turn = turn;
      request.number = index + 1;
      request.from = turnIndex + index / turn.requests.length;
      request.to = turnIndex + (index + 1) / turn.requests.length;
      request.rolledBack = turn.rolledBack && !request.outlivesTurn;
    }
  }
  return turns.flatMap((turn) => turn.requests);
}

// Each value spans from its first request to the next value. An inherited one has no `target`.
function placeLane({ section, values }) {
  const spans = values.map(({ turnNumber, requestNumber, ...value }) => {
    const target = findRequest(turnNumber, requestNumber);
    return { ...value, from: target?.from ?? 0, target };
  });
  for (const [index, span] of spans.entries()) {
    span.to = spans[index + 1]?.from ?? axisLength;
  }
  return { section, spans };
}

// Events are the marks, and the findings that are about a line and not a request. Each has the
// `turn` that it lies within, if any, and `turnsBefore`, the count of turns that began before it.
function placeEvents() {
  const flaws = data.findings.filter((one) => !isUntrue(one) && one.kind !== "duplicate");
  const placed = [...data.marks.map(placeMark), ...flaws.map(placeFlaw)];
  placed.sort((one, other) => one.from - other.from || one.line - other.line);
  for (const [index, event] of placed.entries()) {
    event.number = index + 1;
    event.to = event.from;
    if (event.finding) event.finding.target = event;
  }
  return placed;
}

function placeMark(mark) {
  const { kind, line, text } = mark;
  const turnsBefore = countWhile(turns, (turn) => turn.number <= mark.turn);
  const turn = findTurn(mark.turn);
  // After a rollback, a log can make more requests without starting a new turn.
  const isWithinTurn = turn && (mark.isWithin || findRequestAfter(turn, line));
  if (isWithinTurn) return { kind, line, text, turnsBefore, turn, from: placeLine(turn, line) };
  return { kind, line, text, turnsBefore, from: turnsBefore };
}

function placeFlaw(finding) {
  const { line } = finding;
  const turnsBefore = countWhile(turns, (turn) => turn.line <= line);
  const turn = findTurn(finding.turns[0]) ?? turns[turnsBefore - 1];
  const from = turn ? placeLine(turn, line) : 0;
  const text = `${finding.kind}, line ${line}`;
  return { kind: "flaw", line, text, turnsBefore, turn, from, finding };
}

// A line within a turn lies just before the next request, or else in the middle of the last one.
function placeLine(turn, line) {
  const next = findRequestAfter(turn, line);
  if (next) return next.from;
  const last = turn.requests.at(-1);
  return (last.from + last.to) / 2;
}

// A turn's first request has the turn's own line, so only the later ones can follow a line in it.
function findRequestAfter(turn, line) {
  return turn.requests.find((request) => request.number > 1 && request.line >= line);
}

// Returns a span for each request with a duplicate, and for each unbroken run of requests with a
// stale or missing setting. A finding's `target` becomes the request in which it begins.
function placeFaults() {
  const spans = [];
  const latestSpanByFinding = new Map();
  for (const request of requests) {
    for (const finding of new Set(request.faults.map((fault) => fault.finding))) {
      finding.target ??= request;
      const latest = latestSpanByFinding.get(finding);
      if (isUntrue(finding) && latest?.to === request.from) {
        latest.to = request.to;
      } else {
        const span = { from: request.from, to: request.to, finding, target: request };
        spans.push(span);
        latestSpanByFinding.set(finding, span);
      }
    }
  }
  return spans;
}

// Returns a span for each unbroken run of requests that were rolled back.
function placeRolledBack() {
  const spans = [];
  for (const { from, to } of requests.filter((request) => request.rolledBack)) {
    const latest = spans.at(-1);
    if (latest?.to === from) latest.to = to;
    else spans.push({ from, to });
  }
  return spans;
}
