"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const turns = data.turns;
const [viewport, tracks] = [byId("viewport"), byId("tracks")];
const SYMBOLS = { compaction: "▼", rollback: "◀" };
const HUES = [212, 152, 42, 272, 186, 92, 312]; // no red, which marks faults
const WIDEST_TURN = 160;
const indexOfTurn = new Map(turns.map((turn, index) => [turn.number, index]));
const layers = [];
let [zoom, chosen] = [1, 0];
let axis, cursor;

// The only way in which text enters the page, so none of it is ever markup.
function add(parent, tag, className = "", text = "") {
  const element = document.createElement(tag);
  element.className = className;
  element.textContent = text;
  return parent.appendChild(element);
}

function place(element, from, to) {
  element.style.left = `${(100 * from) / turns.length}%`;
  element.style.width = `${(100 * (to - from)) / turns.length}%`;
  return element;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isUntrue = (finding) => finding.kind === "stale" || finding.kind === "missing";
const markText = (mark) => `${mark.kind}, line ${mark.line}${mark.detail && `: ${mark.detail}`}`;

function addRow(label, className = "") {
  add(byId("labels"), "div", `row ${className}`, label);
  return add(tracks, "div", `row ${className}`);
}

// A layer is a row's spans in order of their start, and a function that draws one.
function addLayer(row, spans, draw) {
  layers.push({ element: add(row, "div", "layer"), spans, draw });
}

// Only what is in view is drawn, and nothing that would end within two pixels of its neighbour.
function drawView() {
  const width = tracks.clientWidth / turns.length;
  const first = viewport.scrollLeft / width;
  const last = first + viewport.clientWidth / width;
  for (const { element, spans, draw } of layers) {
    let drawnTo = -Infinity;
    element.replaceChildren();
    for (const span of spans) {
      if (span.to < first || span.from > last || (span.to - drawnTo) * width < 2) continue;
      const [from, to] = [Math.max(span.from, first), Math.min(span.to, last)];
      place(draw(element, span, (to - from) * width), from, to);
      drawnTo = span.to;
    }
  }
  drawAxis(width, first, last);
}

function addLane(section, changes) {
  const row = addRow(section);
  const labels = [...new Set(changes.map(([, label]) => label))];
  const hues = new Map(labels.map((label, at) => [label, HUES[at % HUES.length]]));
  const values = changes
    .map(([from, label], at) => ({ from, to: changes[at + 1]?.[0] ?? turns.length, label }))
    .filter(({ label }) => label !== null);
  addLayer(row, values, (parent, { label }, pixels) => {
    const element = add(parent, "div", "value", pixels > 40 ? label : "");
    element.style.setProperty("--hue", hues.get(label));
    element.title = label;
    return element;
  });
  const faults = data.findings
    .filter((finding) => finding.section === section && isUntrue(finding))
    .map((finding) => {
      const [from, last] = [finding.turns[0], finding.turns.at(-1)].map((n) => indexOfTurn.get(n));
      return { from, to: last + 1, finding };
    });
  addLayer(row, faults, (parent, { finding }) => {
    const element = add(parent, "div", `fault ${finding.kind}`);
    element.title = finding.message;
    return element;
  });
}

function addMarks() {
  const row = addRow("events", "thin");
  for (const kind of new Set(data.marks.map((mark) => mark.kind))) {
    const spans = data.marks
      .filter((mark) => mark.kind === kind)
      .map((mark) => {
        const isWithin = kind === "compaction" && mark.detail;
        const at = (indexOfTurn.get(mark.turn) ?? -1) + (isWithin ? 0.5 : 1);
        return { from: at, to: at, mark };
      });
    addLayer(row, spans, (parent, { from, mark }) => {
      const edge = from === 0 ? "at-start" : from === turns.length ? "at-end" : "";
      const element = add(parent, "div", `mark ${kind} ${edge}`, SYMBOLS[kind] ?? "◆");
      element.title = markText(mark);
      return element;
    });
  }
}

function drawContextSize() {
  const peak = turns.reduce((most, turn) => Math.max(most, turn.tokens), 1);
  const row = addRow(`context size\nup to ${counted(peak, "token")}`, "plot");
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", `0 0 ${turns.length} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  const steps = turns.map((turn) => `V${(100 - (100 * turn.tokens) / peak).toFixed(1)}h1`);
  path.setAttribute("d", `M0 100${steps.join("")}V100Z`);
  row.appendChild(svg).appendChild(path);
}

function addRolledBack() {
  const spans = [];
  turns.forEach((turn, at) => {
    if (!turn.rolledBack) return;
    if (spans.at(-1)?.to === at) spans.at(-1).to += 1;
    else spans.push({ from: at, to: at + 1 });
  });
  addLayer(tracks, spans, (parent) => add(parent, "div", "overlay rolled-back"));
}

function drawAxis(width, first, last) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, 50 / width)));
  const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n * width >= 50) ?? power;
  const end = Math.min(turns.length, last + 1);
  axis.replaceChildren();
  for (let count = step * Math.max(1, Math.floor(first / step)); count <= end; count += step) {
    if (step > 1 && (turns.length - count) * width < 16) break; // it would be cut in half
    place(add(axis, "div", "tick", turns[count - 1].number), count - 1, count);
  }
}

function addFinding(parent, finding, tag) {
  const { kind, section, line, turns: numbers } = finding;
  const span = numbers.length > 1 ? `turns ${numbers[0]}–${numbers.at(-1)}` : `turn ${numbers[0]}`;
  const element = add(parent, tag, `finding ${isUntrue(finding) ? "untrue" : ""}`);
  const where = numbers.length ? `${span}, line ${line}` : `line ${line}`;
  add(element, "strong", "", `${kind} ${section ?? ""} · ${where}`);
  add(element, "span", "", finding.message);
  return element;
}

function showTurn(turn) {
  const detail = byId("detail");
  const findings = data.findings.filter((finding) => finding.turns.includes(turn.number));
  const marks = data.marks.filter((mark) => mark.turn === turn.number).map(markText);
  const facts = [
    `line ${turn.line}`,
    `about ${counted(turn.tokens, "token")}`,
    turn.rolledBack && "rolled back",
    turn.inherited && "inherited",
    turn.id,
  ];
  detail.replaceChildren();
  add(detail, "h2", "", `Turn ${turn.number}`);
  add(detail, "p", "faint", facts.filter(Boolean).join(" · "));
  findings.forEach((finding) => addFinding(detail, finding, "div"));
  for (const [heading, lines] of [["Changed", turn.changes], ["During or after it", marks]]) {
    if (lines.length) add(detail, "h3", "", heading);
    lines.forEach((line) => add(detail, "p", "", line));
  }
  add(detail, "h3", "", "Statements in force at its first request");
  if (!turn.said.length) add(detail, "p", "faint", "None.");
  for (const [section, line, inParent, text] of turn.said.map((at) => data.statements[at])) {
    const untrue = findings.some((finding) => isUntrue(finding) && finding.section === section);
    const label = `${section} · line ${line}${inParent ? " of a parent rollout" : ""}`;
    const box = add(detail, "details");
    box.open = untrue || (!inParent && line >= turn.line);
    add(box, "summary", untrue ? "untrue" : "", label);
    add(box, "pre", "", data.texts[text]);
  }
}

function choose(index) {
  chosen = Math.max(0, Math.min(turns.length - 1, index));
  place(cursor, chosen, chosen + 1);
  if (document.activeElement !== byId("turn")) byId("turn").value = turns[chosen].number;
  showTurn(turns[chosen]);
  const offset = cursor.offsetLeft - viewport.scrollLeft;
  if (offset < 0 || offset > viewport.clientWidth) centre();
}

function centre() {
  viewport.scrollLeft = cursor.offsetLeft + (cursor.offsetWidth - viewport.clientWidth) / 2;
}

function zoomBy(factor) {
  const most = Math.max(1, (turns.length * WIDEST_TURN) / viewport.clientWidth);
  zoom = Math.max(1, Math.min(most, zoom * factor));
  tracks.style.width = `${100 * zoom}%`;
  byId("zoom-in").disabled = zoom >= most;
  byId("zoom-out").disabled = zoom <= 1;
  centre();
  drawView();
}

function listen() {
  byId("zoom-in").onclick = () => zoomBy(4);
  byId("zoom-out").onclick = () => zoomBy(1 / 4);
  byId("turn").max = turns.at(-1).number;
  byId("turn").oninput = ({ target }) => choose(indexOfTurn.get(Number(target.value)) ?? chosen);
  viewport.onscroll = window.onresize = drawView;
  tracks.onclick = ({ clientX }) => {
    const { left, width } = tracks.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * turns.length));
  };
  viewport.onkeydown = (event) => {
    const to = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: turns.length };
    if (!Object.hasOwn(to, event.key)) return;
    event.preventDefault();
    choose(to[event.key]);
  };
}

function drawSummary() {
  const total = data.sizes.reduce((sum, [, size]) => sum + size, 0);
  document.title = byId("name").textContent = data.name;
  byId("summary").textContent = [
    data.release && `Codex ${data.release}`,
    counted(turns.length, "turn"),
    counted(data.findings.length, "finding"),
  ].filter(Boolean).join(" · ");
  if (!data.findings.length) add(byId("findings"), "p", "faint", "None.");
  for (const finding of data.findings) {
    const index = indexOfTurn.get(finding.turns[0]);
    const element = addFinding(byId("findings"), finding, index === undefined ? "div" : "button");
    if (index !== undefined) element.onclick = () => choose(index);
  }
  for (const [kind, size, label] of data.sizes) {
    const row = add(byId("sizes"), "tr");
    [kind, label, `${Math.round((100 * size) / total)}%`].forEach((text) => add(row, "td", "", text));
  }
}

drawSummary();
if (turns.length) {
  axis = addRow("turn", "thin");
  addMarks();
  data.lanes.forEach(([section, changes]) => addLane(section, changes));
  drawContextSize();
  addRolledBack();
  cursor = add(tracks, "div", "overlay");
  cursor.id = "cursor";
  listen();
  choose(indexOfTurn.get(data.findings.find(isUntrue)?.turns[0]) ?? 0);
  zoomBy(1);
} else {
  byId("chart").parentElement.hidden = true;
  add(byId("detail"), "p", "faint", "This file has no turns.");
}
