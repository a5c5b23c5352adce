// Draws the part of the chart that is in view.

const [viewport, tracks] = [byId("viewport"), byId("tracks")];
const SYMBOLS = { compaction: "▼", rollback: "◀", flaw: "✖" };
const HUES = [212, 152, 42, 272, 186, 92, 312]; // no red, which marks faults
const [NARROWEST, MARK_WIDTH, WIDEST_TURN, WIDEST_CHART] = [6, 24, 240, 16e6]; // in pixels
const drawers = [];
let zoom = 1;
let cursor;

function place(element, from, to) {
  element.style.left = `${(100 * from) / extent}%`;
  element.style.width = `${(100 * (to - from)) / extent}%`;
  return element;
}

function addRow(label, className = "") {
  add(byId("labels"), "div", `row ${className}`, label);
  byId("chart").style.setProperty("--rows", byId("labels").children.length);
  return add(tracks, "div", `row ${className}`);
}

function addLayer(row, draw) {
  const layer = add(row, "div", "layer");
  drawers.push((view) => {
    layer.replaceChildren();
    draw(layer, view);
  });
}

// Spans are in order of their start. A narrow one is widened, and hides only other narrow ones.
// A click on one opens its `target`, which its true width might be too small to hit.
function addSpans(row, spans, draw, narrowest = NARROWEST) {
  addLayer(row, (layer, { first, last, scale }) => {
    const least = narrowest / scale;
    let coveredTo = -Infinity;
    for (const span of spans) {
      if (span.to < first || span.from > last) continue;
      let [from, to] = [Math.max(span.from, first), Math.min(span.to, last)];
      const isNarrow = span.to - span.from < least;
      if (isNarrow) {
        if (span.from < coveredTo) continue;
        from = Math.min(span.from, extent - least);
        to = coveredTo = from + least;
      }
      const element = place(draw(layer, span, isNarrow ? 0 : (to - from) * scale), from, to);
      if (isNarrow && span.target) element.onclick = (click) => pick(click, span.target);
    }
  });
}

function pick(click, target, finding) {
  click.stopPropagation();
  choose(target, finding);
  viewport.focus({ preventScroll: true });
}

function drawView() {
  const scale = tracks.clientWidth / extent;
  const first = viewport.scrollLeft / scale;
  drawers.forEach((draw) => draw({ first, last: first + viewport.clientWidth / scale, scale }));
}

function addAxis() {
  addLayer(addRow("turn", "thin"), (layer, { first, last, scale }) => {
    const power = 10 ** Math.floor(Math.log10(Math.max(1, 40 / scale)));
    const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n * scale >= 40) ?? power;
    const end = Math.min(turns.length, last + 1);
    for (let count = step * Math.max(1, Math.floor(first / step)); count <= end; count += step) {
      if (step > 1 && (turns.length - count) * scale < 16) break; // it would be cut in half
      place(add(layer, "div", "tick", turns[count - 1].number), count - 1, count);
    }
  });
}

// Events too close to tell apart share one mark, which shows their number and opens each in turn.
function addEvents() {
  addLayer(addRow("events", "thin"), (layer, { first, last, scale }) => {
    const groups = [];
    for (const event of events) {
      if (event.at < first || event.at > last + 1e-6) continue;
      const left = Math.max(0, Math.min(event.at * scale - MARK_WIDTH / 2, extent * scale - MARK_WIDTH));
      if (groups.length && left < groups.at(-1).left + MARK_WIDTH) groups.at(-1).members.push(event);
      else groups.push({ left, members: [event] });
    }
    for (const { left, members } of groups) {
      const [{ kind }, isOne] = [members[0], members.length === 1];
      const symbol = isOne ? (SYMBOLS[kind] ?? "◆") : members.length > 99 ? "…" : members.length;
      const next = () => members[(members.indexOf(chosen) + 1) % members.length];
      const mark = addButton(layer, `mark ${isOne ? kind : "several"}`, symbol, (click) => pick(click, next()));
      mark.title = isolated(members.slice(0, 10).map((event) => event.text).join("\n"));
      mark.ariaLabel = mark.title;
      mark.tabIndex = -1; // the arrow keys reach it, and so does the list of events
      mark.style.left = `${left}px`;
    }
  });
}

function addChanges(changed) {
  const spans = changed.map((target) => ({ from: target.from, to: target.from, target }));
  addSpans(addRow("changes", "thin"), spans, (layer) => add(layer, "div", "notch"), 3);
}

function addLane({ section, spans }, faults) {
  const row = addRow(section);
  const shown = spans.filter(({ from, to, label }) => label !== null && to > from);
  addSpans(row, shown, (layer, { label, kind }, pixels) => {
    const element = add(layer, "div", pixels ? "value" : "value brief", pixels > 30 ? label : "");
    element.style.setProperty("--hue", HUES[kind % HUES.length]);
    element.title = isolated(label);
    return element;
  });
  for (const kinds of [["duplicate"], ["stale", "missing"]]) {
    const own = faults.filter(({ finding }) => finding.section === section && kinds.includes(finding.kind));
    addSpans(row, own, (layer, { finding, target }) => {
      const element = add(layer, "div", `fault ${finding.kind}`);
      element.title = isolated(finding.message);
      element.addEventListener("click", (click) => {
        click.stopImmediatePropagation();
        pick(click, target, finding);
      });
      return element;
    });
  }
}

function addContextSize() {
  const peak = requests.reduce((most, request) => Math.max(most, request.tokens), 1);
  const row = addRow(`context size\nup to ${counted(peak, "token")}`, "plot");
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", `0 0 ${extent} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  const steps = requests.map(({ tokens, to }) => `V${(100 - (100 * tokens) / peak).toFixed(1)}H${to}`);
  path.setAttribute("d", `M0 100${steps.join("")}V100Z`);
  row.appendChild(svg).appendChild(path);
}

function addRolledBack() {
  const spans = [];
  for (const { rolledBack, from, to } of requests) {
    if (!rolledBack) continue;
    if (spans.at(-1)?.to === from) spans.at(-1).to = to;
    else spans.push({ from, to });
  }
  addSpans(tracks, spans, (layer) => add(layer, "div", "overlay rolled-back"), 2);
}

function addChart(changed) {
  const faults = faultSpans();
  addAxis();
  addEvents();
  addChanges(changed);
  lanes.forEach((lane) => addLane(lane, faults));
  if (turns.length) addContextSize();
  addRolledBack();
  cursor = add(tracks, "div", "overlay");
  cursor.id = "cursor";
}

function moveCursor({ from, to }) {
  place(cursor, from, to);
  cursor.style.marginLeft = from === extent ? "-2px" : "";
  const offset = cursor.offsetLeft - viewport.scrollLeft;
  if (offset < 0 || offset + cursor.offsetWidth > viewport.clientWidth + 1) centre();
}

function centre() {
  viewport.scrollLeft = cursor.offsetLeft + (cursor.offsetWidth - viewport.clientWidth) / 2;
}

function zoomBy(factor) {
  const most = Math.max(1, Math.min(WIDEST_CHART, extent * WIDEST_TURN) / viewport.clientWidth);
  zoom = Math.max(1, Math.min(most, zoom * factor));
  tracks.style.width = `${100 * zoom}%`;
  byId("zoom-in").ariaDisabled = zoom >= most; // `disabled` would drop the keyboard's focus
  byId("zoom-out").ariaDisabled = zoom <= 1;
  centre();
  drawView();
}
