// Reads the JSON that data.py wrote. Rows become objects, and indexes become references, so no
// other script knows how the data is packed.

const data = readData(JSON.parse(byId("data").textContent));

function readData({ texts, ...packed }) {
  const versions = [];
  for (const [previousIndex, hunks] of packed.versions) {
    versions.push({ previous: versions[previousIndex], hunks });
  }
  const amendments = [];
  for (const [line, textIndex, previousIndex, versionIndex] of packed.amendments) {
    const previous = amendments[previousIndex];
    const version = versions[versionIndex]; // undefined if the amendments do not fit
    amendments.push({ line, text: texts[textIndex], previous, version });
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

  function readChange([section, line, summary, longFields]) {
    return { section, line, summary, longFields: longFields.map(readLongField) };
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

  function readValue([turnNumber, requestNumber, label, colour, versionIndex, isState]) {
    const version = versions[versionIndex]; // undefined if the label says it all
    return { turnNumber, requestNumber, label, colour, version, isState };
  }

  function readUsage([turnNumber, line, input, cacheRead, cacheWrite, output]) {
    return { turnNumber, line, input, cacheRead, cacheWrite, output };
  }

  return {
    name: packed.name,
    source: packed.source,
    without: packed.without,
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

// Returns the lines of a version of a text, as versions.py describes it. No version has no lines.
function listLines(version) {
  const chain = [];
  for (let link = version; link; link = link.previous) chain.push(link);
  return chain.reduceRight(applyHunks, []);
}

function applyHunks(oldLines, { hunks }) {
  const lines = [];
  let position = 0;
  for (const [start, end, added] of hunks) {
    while (position < start) lines.push(oldLines[position++]);
    for (const line of added) lines.push(line);
    position = end;
  }
  return lines.concat(oldLines.slice(position));
}

// Whether the finding says that the model's picture of a setting was wrong.
function isUntrue(finding) {
  return finding.kind === "stale" || finding.kind === "missing";
}
