// Shows the chosen request or event below the chart.

const detail = byId("detail");

function addFinding(parent, finding, tag) {
  const { kind, section, line, turns: numbers } = finding;
  const span = numbers.length > 1 ? `turns ${numbers[0]}–${numbers.at(-1)}` : `turn ${numbers[0]}`;
  const element = add(parent, tag, `item finding ${isUntrue(finding) ? "untrue" : ""}`);
  const where = numbers.length ? `${span}, line ${line}` : `line ${line}`;
  add(element, "strong", "", `${kind} ${section ?? ""} · ${where}`);
  add(element, "span", "", finding.message);
  return element;
}

function addCure(parent, { cure }) {
  if (cure) add(parent, "span", "cure faint", `Cure: ${cure}`);
}

// A statement starts closed if it and its amendments all came before the line `newFrom`.
function addStatement(parent, index, className, newFrom) {
  const [section, line, inParent, isBase, text, last] = data.statements[index];
  const amendments = [];
  for (let at = last; at !== null; at = data.amendments[at][2]) amendments.push(data.amendments[at]);
  const box = add(parent, "details", className);
  const place = `line ${line}${inParent ? " of a parent rollout" : ""}`;
  const amended = amendments.length ? `, with ${counted(amendments.length, "amendment")}` : "";
  box.open = !newFrom || (!inParent && (amendments[0]?.[0] ?? line) >= newFrom);
  add(box, "summary", "", `${section} · ${place}${amended}`);
  if (isBase && !data.texts[text]) add(box, "p", "faint", "The file does not record their text.");
  else add(box, "pre", "", data.texts[text]);
  addAmendments(box, amendments.reverse());
}

function addAmendments(parent, amendments) {
  const LATEST = 3;
  const addEach = (box, some) => {
    for (const [line, text] of some) {
      add(box, "p", "faint", `amended on line ${line}`);
      add(box, "pre", "amendment", data.texts[text]);
    }
  };
  const earlier = amendments.slice(0, -LATEST);
  if (earlier.length) {
    const box = add(parent, "details", "earlier");
    add(box, "summary", "faint", counted(earlier.length, "earlier amendment"));
    box.addEventListener("toggle", () => addEach(box, earlier), { once: true });
  }
  addEach(parent, amendments.slice(-LATEST));
}

function addFault(finding, cited) {
  const box = addFinding(detail, finding, "div");
  cited.forEach((index) => addStatement(box, index, "cited"));
  if (finding.section === "personality" && cited.some((at) => data.statements[at][0] === "model")) {
    add(box, "p", "faint", "A model switch holds the personality of its time, if that model has any.");
  }
  if (!cited.length) add(box, "p", "cited", `No statement of ${finding.section} was in force.`);
  addCure(box, finding);
}

function addChange([line, text, longFields]) {
  add(detail, "p", "change", `line ${line}: ${text}`);
  for (const [name, before, after] of longFields) {
    const [old, now] = [data.texts[before], data.texts[after]];
    const box = add(detail, "details", "difference");
    box.open = Boolean(old && now);
    add(box, "summary", "faint", box.open ? `The difference in ${name}` : `All of ${name}`);
    addDifference(box, old, now);
  }
}

// Nothing that a request at the same place brings is in force at an event yet.
function addSettings({ from }, isEvent) {
  const hasBegun = (span) => span.from < from || (span.from === from && !(isEvent && span.target));
  const labels = lanes
    .map(({ section, spans }) => [section, spans[countWhile(spans, hasBegun) - 1]?.label])
    .filter(([, label]) => label);
  if (!labels.length) return;
  add(detail, "h3", "", "Recorded settings");
  const list = add(detail, "dl");
  list.id = "settings";
  for (const [section, label] of labels) {
    add(list, "dt", "", section);
    add(list, "dd", "", label);
  }
}

function whenOf({ kind, turn, before, finding }) {
  if (turn && finding && !finding.turns.length) return `during or after turn ${turn.number}`;
  if (turn && kind !== "rollback") return `during turn ${turn.number}`;
  if (before) return `after turn ${turns[before - 1].number}`;
  return turns.length ? `before turn ${turns[0].number}` : "in a file with no turns";
}

function addEventButton(parent, event) {
  const button = addButton(parent, "item event", "", () => chooseAndShow(event));
  add(button, "span", event.kind, `${SYMBOLS[event.kind] ?? "◆"} `).ariaHidden = true;
  add(button, "span", "", event.text);
  add(button, "span", "faint", ` · ${whenOf(event)}`);
  return button;
}

function addEventButtons(heading, some) {
  if (some.length) add(detail, "h3", "", heading);
  some.forEach((event) => addEventButton(detail, event));
}

function showRequest(request, leading) {
  const { turn } = request;
  const index = indexOfTurn.get(turn.number);
  const facts = [
    `line ${turn.line}`,
    `about ${counted(request.tokens, "token")}`,
    request.rolledBack ? "rolled back" : turn.rolledBack && "sent after this turn was rolled back",
    turn.inherited && "inherited",
    turn.id,
  ];
  add(detail, "h2", "", `Turn ${turn.number}`);
  add(detail, "p", "faint", facts.filter(Boolean).join(" · "));
  if (turn.requests.length > 1) addRequestButtons(request);
  const faults = request.faults.map(([at, cited]) => [data.findings[at], cited]);
  faults.sort(([one], [other]) => (other === leading) - (one === leading));
  faults.forEach(([finding, cited]) => addFault(finding, cited));
  if (request.changes.length) add(detail, "h3", "", "Changed");
  request.changes.forEach(addChange);
  const isAround = (event) => (event.turn ? event.turn === turn : [index, index + 1].includes(event.before));
  addEventButtons("Events before, during and after it", events.filter(isAround));
  addSettings(request, false);
  const cited = new Set(faults.flatMap(([, indexes]) => indexes));
  const others = request.said.filter((at) => !cited.has(at));
  add(detail, "h3", "", `${others.length < request.said.length ? "Other statements" : "Statements"} in force`);
  if (!others.length) add(detail, "p", "faint", "None.");
  others.forEach((at) => addStatement(detail, at, "", turn.line));
}

function addRequestButtons(shown) {
  const row = add(detail, "div");
  row.id = "requests";
  for (const request of shown.turn.requests) {
    const label = request.number > 1 ? `Requests after line ${request.line}` : "First request";
    const button = addButton(row, "", label, () => {
      choose(request);
      byId("requests").children[request.number - 1].focus();
    });
    button.ariaPressed = request === shown;
  }
}

function showEvent(event) {
  add(detail, "h2", "", event.text[0].toUpperCase() + event.text.slice(1));
  add(detail, "p", "faint", whenOf(event));
  if (event.finding) addCure(addFinding(detail, event.finding, "div"), event.finding);
  addEventButtons("Also here", events.filter((other) => other.at === event.at && other !== event));
  addSettings(event, true);
  const next = requests[countWhile(requests, (request) => request.from < event.at)];
  if (next) {
    add(detail, "h3", "", "Next");
    addButton(detail, "item", nameOf(next), () => chooseAndShow(next));
  }
}

function nameOf({ turn, number, line }) {
  return `turn ${turn.number}${number > 1 ? `, after line ${line}` : ""}`;
}
