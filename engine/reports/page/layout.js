// Gives each request, value, fault and event its place, counted in turns from the left.
// A turn's requests share its width.

const data = JSON.parse(byId("data").textContent);
const turns = data.turns;
const extent = Math.max(1, turns.length);
const indexOfTurn = new Map(turns.map((turn, index) => [turn.number, index]));
const isUntrue = (finding) => finding.kind === "stale" || finding.kind === "missing";

const requests = turns.flatMap((turn, at) =>
  turn.requests.map((request, index, all) => {
    const [from, to] = [at + index / all.length, at + (index + 1) / all.length];
    const rolledBack = turn.rolledBack && !request.outlivesTurn;
    return Object.assign(request, { turn, number: index + 1, from, to, rolledBack });
  }),
);
const requestAt = (turn, number) => turns[indexOfTurn.get(turn)]?.requests[number - 1];

const lanes = data.lanes.map(([section, values]) => {
  const spans = values.map(([turn, number, label, kind]) => {
    const target = requestAt(turn, number); // none if the value was inherited
    return { from: target?.from ?? 0, label, kind, target };
  });
  spans.forEach((span, at) => (span.to = spans[at + 1]?.from ?? extent));
  return { section, spans };
});

// How many of a list's first members pass a test that the later ones fail.
function countWhile(list, test) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(list[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

const requestAfter = (turn, line) => turn?.requests.find((request) => request.number > 1 && request.line >= line);

function placeWithin(turn, line) {
  const [next, last] = [requestAfter(turn, line), turn.requests.at(-1)];
  return next ? next.from : (last.from + last.to) / 2;
}

// Events are the marks, and the findings that are about a line rather than a request.
const events = [
  ...data.marks.map((mark) => {
    const before = countWhile(turns, (turn) => turn.number <= mark.turn);
    const last = turns[indexOfTurn.get(mark.turn)]; // a log may go on with no new turn
    const turn = mark.isWithin || requestAfter(last, mark.line) ? last : undefined;
    return { ...mark, turn, before, at: turn ? placeWithin(turn, mark.line) : before };
  }),
  ...data.findings
    .filter((finding) => !isUntrue(finding) && finding.kind !== "duplicate")
    .map((finding) => ({ finding, kind: "flaw", ...placeOfLine(finding) })),
].sort((one, other) => one.at - other.at || one.line - other.line);
events.forEach((event, index) => Object.assign(event, { number: index + 1, from: event.at, to: event.at }));

function placeOfLine({ kind, line, turns: [number] }) {
  const before = countWhile(turns, (turn) => turn.line <= line);
  const turn = turns[indexOfTurn.get(number) ?? before - 1];
  return { line, turn, before, at: turn ? placeWithin(turn, line) : 0, text: `${kind}, line ${line}` };
}

// Each finding's unbroken runs of requests. Its `target` becomes the request in which it begins.
function faultSpans() {
  const [spans, latest] = [[], new Map()];
  for (const request of requests) {
    for (const finding of new Set(request.faults.map(([at]) => data.findings[at]))) {
      finding.target ??= request;
      if (isUntrue(finding) && latest.get(finding)?.to === request.from) {
        latest.get(finding).to = request.to;
      } else {
        spans.push({ from: request.from, to: request.to, finding, target: request });
        latest.set(finding, spans.at(-1));
      }
    }
  }
  return spans;
}
