// Reads the JSON that data.py wrote. Rows become objects, and indexes become references, so no
// other script knows how the data is packed.

const data = readData(JSON.parse(byId("data").textContent));

function readData({ texts, ...packed }) {
  const amendments = [];
  for (const [line, textIndex, previousIndex] of packed.amendments) {
    amendments.push({ line, text: texts[textIndex], previous: amendments[previousIndex] });
  }
  const statements = packed.statements.map(readStatement);

  function readStatement([section, line, inParent, isBaseInstructions, textIndex, amendmentIndex]) {
    const text = texts[textIndex];
    const lastAmendment = amendments[amendmentIndex]; // undefined if it has none
    return { section, line, inParent, isBaseInstructions, text, lastAmendment };
  }

  function readTurn(turn) {
    return { ...turn, requests: turn.requests.map(readRequest) };
  }

  function readRequest({ said, ...request }) {
    return {
      ...request,
      statements: said.map((index) => statements[index]),
      changes: request.changes.map(readChange),
      faults: request.faults.map(readFault),
    };
  }

  function readChange([line, summary, longFields]) {
    return { line, summary, longFields: longFields.map(readLongField) };
  }

  function readLongField([name, oldIndex, newIndex]) {
    return { name, oldText: texts[oldIndex], newText: texts[newIndex] };
  }

  function readFault([findingIndex, citedIndexes]) {
    const cited = citedIndexes.map((index) => statements[index]);
    return { finding: packed.findings[findingIndex], cited };
  }

  function readLane([section, values]) {
    return { section, values: values.map(readValue) };
  }

  function readValue([turnNumber, requestNumber, label, colour]) {
    return { turnNumber, requestNumber, label, colour };
  }

  function readUsage([turnNumber, line, input, cacheRead, cacheWrite, output]) {
    return { turnNumber, line, input, cacheRead, cacheWrite, output };
  }

  return {
    name: packed.name,
    source: packed.source,
    notJudged: packed.notJudged,
    marks: packed.marks,
    findings: packed.findings,
    turns: packed.turns.map(readTurn),
    lanes: packed.lanes.map(readLane),
    usage: packed.usage.map(readUsage),
    sizes: packed.sizes.map(([kind, bytes, label]) => ({ kind, bytes, label })),
  };
}

// Returns a statement's amendments, oldest first.
function listAmendments(statement) {
  const amendments = [];
  for (let amendment = statement.lastAmendment; amendment; amendment = amendment.previous) {
    amendments.push(amendment);
  }
  return amendments.reverse();
}

// Whether the finding says that the model's picture of a setting was wrong.
function isUntrue(finding) {
  return finding.kind === "stale" || finding.kind === "missing";
}
