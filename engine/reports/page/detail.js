// Fills the panel below the chart with the chosen request or event.

const detail = byId("detail");

// `leadingFinding`, if there is one, is shown ahead of the request's other findings.
function showRequest(request, leadingFinding) {
  const { turn } = request;
  add(detail, "h2", "", `Turn ${turn.number}`);
  addFacts(detail, "p", "faint", listFacts(request));
  if (turn.requests.length > 1) addRequestButtons(request);

  request.faults.filter((fault) => fault.finding === leadingFinding).forEach(addFault);
  request.faults.filter((fault) => fault.finding !== leadingFinding).forEach(addFault);

  const changes = request.changes.filter(isShown);
  if (changes.length > 0) add(detail, "h3", "", "Changed");
  changes.forEach(addChange);
  const nearbyEvents = events.filter((event) => isAroundTurn(event, turn));
  addEventList("Events before, during and after it", nearbyEvents);
  const usage = data.usage.filter((one) => one.turnNumber === turn.number);
  if (usage.length > 0) {
    add(detail, "h3", "", "Tokens reported in this turn");
    addUsageTable(detail, usage, false);
  }
  addSettings(request);
  addUncitedStatements(request);
}

function showEvent(event) {
  addLabel(detail, "h2", "", event.text[0].toUpperCase() + event.text.slice(1));
  add(detail, "p", "faint", describeWhen(event));
  if (event.finding) {
    const box = addFinding(detail, event.finding, "div");
    addCure(box, event.finding);
  }
  const samePlace = events.filter((other) => other.from === event.from && other !== event);
  addEventList("Also here", samePlace);
  addSettings(event);

  const next = requests[countWhile(requests, (request) => request.from < event.from)];
  if (next) {
    add(detail, "h3", "", "Next");
    addButton(detail, "item", nameRequest(next), () => chooseAndScroll(next));
  }
}

// Requests

function nameRequest({ turn, number, line }) {
  if (number === 1) return `turn ${turn.number}`;
  return `turn ${turn.number}, after line ${line}`;
}

function listFacts(request) {
  const { turn } = request;
  const facts = [`line ${turn.line}`, `about ${describeCount(request.tokens, "token")}`];
  if (request.rolledBack) facts.push("rolled back");
  else if (turn.rolledBack) facts.push("sent after this turn was rolled back");
  if (turn.inherited) facts.push("inherited");
  if (turn.id) facts.push(turn.id);
  return facts;
}

function addRequestButtons(shownRequest) {
  const row = add(detail, "div");
  row.id = "requests";
  for (const request of shownRequest.turn.requests) {
    const label = request.number === 1 ? "First request" : `Requests after line ${request.line}`;
    const button = addButton(row, "", label, () => {
      choose(request);
      // Choosing has built the buttons again, so the focus goes to the new one.
      byId("requests").children[request.number - 1].focus();
    });
    button.ariaPressed = request === shownRequest;
  }
}

// Adds a row for each request, under a row of their sums if `hasSums` is set.
function addUsageTable(parent, usage, hasSums) {
  const table = add(parent, "table", "usage");
  const headings = add(table, "tr");
  for (const heading of ["Turn", "Line", "Input", "From cache", "To cache", "Output"]) {
    add(headings, "th", "faint", heading).scope = "col";
  }
  if (hasSums) {
    const sums = { turnNumber: "All", line: "" };
    for (const name of ["input", "cacheRead", "cacheWrite", "output"]) {
      sums[name] = usage.reduce((sum, one) => sum + one[name], 0);
    }
    addUsageRow(table, sums).className = "sums";
  }
  for (const one of usage) addUsageRow(table, one);
}

function addUsageRow(table, { turnNumber, line, input, cacheRead, cacheWrite, output }) {
  const row = add(table, "tr");
  // Some servers report more cached tokens than input. Rounding down keeps 100% for a whole hit.
  const percent = Math.min(Math.floor((100 * cacheRead) / Math.max(input, 1)), 100);
  const cached = `${cacheRead.toLocaleString("en")} (${percent}%)`;
  add(row, "td", "", turnNumber);
  add(row, "td", "", line);
  for (const cell of [input, cached, cacheWrite, output]) {
    add(row, "td", "", cell.toLocaleString("en"));
  }
  return row;
}

// Findings

// Adds the finding's heading and message in an element of that tag, and returns the element.
function addFinding(parent, finding, tag) {
  const element = add(parent, tag, `item finding ${isUntrue(finding) ? "untrue" : ""}`);
  const heading = `${finding.kind} ${finding.section ?? ""} · ${describeWhere(finding)}`;
  add(element, "strong", "", heading);
  add(element, "span", "", finding.message);
  return element;
}

function describeWhere({ turns: numbers, line }) {
  if (numbers.length === 0) return `line ${line}`;
  if (numbers.length === 1) return `turn ${numbers[0]}, line ${line}`;
  return `turns ${numbers[0]}–${numbers.at(-1)}, line ${line}`;
}

function addCure(parent, finding) {
  if (finding.cure) add(parent, "span", "cure faint", `Cure: ${finding.cure}`);
}

// Adds a finding with its evidence: the statements that it cites in this request.
function addFault({ finding, cited }) {
  const box = addFinding(detail, finding, "div");
  for (const statement of cited) addStatement(box, statement, "cited", true);
  const citesModelSwitch = cited.some((statement) => statement.section === "model");
  if (finding.section === "personality" && citesModelSwitch) {
    const note = "A model switch holds the personality of its time, if that model has any.";
    add(box, "p", "faint", note);
  }
  if (cited.length === 0) {
    add(box, "p", "cited", `No statement of ${finding.section} was in force.`);
  }
  addCure(box, finding);
}

// Statements

// Only a statement that was made or amended in the request's own turn starts open.
function addUncitedStatements(request) {
  const cited = new Set(request.faults.flatMap((fault) => fault.cited));
  const shown = request.statements.filter(isShown);
  const uncited = shown.filter((statement) => !cited.has(statement));
  const someAreCited = uncited.length < shown.length;
  add(detail, "h3", "", someAreCited ? "Other statements in force" : "Statements in force");
  if (uncited.length === 0) add(detail, "p", "faint", "None.");
  for (const statement of uncited) {
    const latestLine = (statement.lastAmendment ?? statement).line;
    const isNew = !statement.inParent && latestLine >= request.turn.line;
    addStatement(detail, statement, "statement", isNew);
  }
}

function addStatement(parent, statement, className, isOpen) {
  const amendments = listAmendments(statement);
  let heading = `${statement.section} · line ${statement.line}`;
  if (statement.inParent) heading += " of a parent rollout";
  if (amendments.length > 0) heading += `, with ${describeCount(amendments.length, "amendment")}`;

  const box = add(parent, "details", className);
  box.open = isOpen;
  add(box, "summary", "", heading);
  if (amendments.length > 0) {
    fillWhenOpen(box, () => addAmendedStatement(box, statement, amendments));
  } else if (statement.isBaseInstructions && !statement.text) {
    add(box, "p", "faint", "The file does not record their text.");
  } else {
    add(box, "pre", "", statement.text);
  }
}

// Adds the one text that a statement and its amendments come to, and below it each as it was sent.
function addAmendedStatement(parent, statement, amendments) {
  const { line, version } = statement.lastAmendment;
  if (version) {
    add(parent, "p", "faint", `With its amendments applied. That of line ${line} is marked.`);
    addVersion(parent, version, true);
  } else {
    const unfit = amendments.find((amendment) => !amendment.version);
    add(parent, "p", "faint", `The amendment on line ${unfit.line} does not fit what came before.`);
  }
  const box = add(parent, "details", "sent");
  box.open = !version;
  add(box, "summary", "faint", "As it was sent");
  fillWhenOpen(box, () => {
    add(box, "pre", "", statement.text);
    for (const amendment of amendments) {
      add(box, "p", "faint", `amended on line ${amendment.line}`);
      add(box, "pre", "amendment", amendment.text);
    }
  });
}

// For a <details> that may hold much. It calls `fill` at once, or when the box is first opened.
function fillWhenOpen(box, fill) {
  if (box.open) fill();
  else box.addEventListener("toggle", fill, { once: true });
}

// Settings

function addChange({ line, summary, longFields }) {
  addLabel(detail, "p", "change", `line ${line}: ${summary}`);
  for (const { name, oldText, newText } of longFields) {
    const hasBothSides = oldText !== "" && newText !== "";
    const box = add(detail, "details", "difference");
    box.open = hasBothSides;
    add(box, "summary", "faint", hasBothSides ? `The difference in ${name}` : `All of ${name}`);
    addDifference(box, oldText, newText);
  }
}

// Lists each lane's value at a stop.
function addSettings(stop) {
  const settings = [];
  for (const { section, spans } of lanes.filter(isShown)) {
    const begun = countWhile(spans, (span) => hasBegunAt(span, stop));
    const span = spans[begun - 1];
    if (span?.label) settings.push({ section, span });
  }
  if (settings.length === 0) return;
  add(detail, "h3", "", "Recorded settings");
  const list = add(detail, "dl");
  list.id = "settings";
  for (const { section, span } of settings) {
    add(list, "dt", "", section);
    addValue(list, span, span.target === stop);
  }
}

// A `State` is shown whole. Any other value has its label, which opens the whole if it is long.
function addValue(list, { label, version, isState }, isNew) {
  if (isState) {
    addVersion(add(list, "dd", "whole"), version, isNew);
  } else if (version) {
    const box = add(add(list, "dd"), "details");
    addLabel(box, "summary", "", label);
    fillWhenOpen(box, () => addVersion(box, version, isNew));
  } else {
    addLabel(list, "dd", "", label);
  }
}

function hasBegunAt(span, stop) {
  if (span.from !== stop.from) return span.from < stop.from;
  // An event comes before the request at its place, and so before the values of that request.
  const isInherited = !span.target;
  return stop.isRequest || isInherited;
}

// Events

function isAroundTurn(event, turn) {
  if (event.turn) return event.turn === turn;
  const index = turnIndexByNumber.get(turn.number);
  return event.turnsBefore === index || event.turnsBefore === index + 1;
}

function describeWhen({ kind, turn, turnsBefore, finding }) {
  const onlyLineIsKnown = finding?.turns.length === 0;
  if (turn && onlyLineIsKnown) return `during or after turn ${turn.number}`;
  if (turn && kind !== "rollback") return `during turn ${turn.number}`;
  if (turnsBefore > 0) return `after turn ${turns[turnsBefore - 1].number}`;
  if (turns.length > 0) return `before turn ${turns[0].number}`;
  return "in a file with no turns";
}

function addEventList(heading, listedEvents) {
  if (listedEvents.length > 0) add(detail, "h3", "", heading);
  for (const event of listedEvents) addEventButton(detail, event);
}

function addEventButton(parent, event) {
  const button = addButton(parent, "item event", "", () => chooseAndScroll(event));
  add(button, "span", event.kind, `${getSymbol(event)} `).ariaHidden = true;
  addLabel(button, "span", "", event.text);
  add(button, "span", "faint", ` · ${describeWhen(event)}`);
  return button;
}
