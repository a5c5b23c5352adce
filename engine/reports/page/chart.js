// Draws the chart: the turn numbers, events and changes, a lane for each section, and the size of
// the context.
//
// A file can have thousands of turns, so only what is in view is in the document. A row holds
// layers, and each layer is drawn again after every scroll or zoom, for a `view` with:
//
//     first, last     the places on the axis, as in layout.js, that are at the view's two edges
//     pixelsPerTurn   the scale

const SYMBOLS = { compaction: "▼", rollback: "◀", flaw: "✖" };
const HUES = [212, 152, 42, 272, 186, 92, 312]; // There is no red, since that marks faults.
const MAX_COUNT_ON_A_MARK = 99;
const MAX_EVENTS_IN_A_TOOLTIP = 10;
const ROUNDING_ERROR = 1e-6; // in turns; it must not hide an event at the very end of the axis

// In pixels.
const MIN_SPAN_WIDTH = 6;
const MIN_HATCH_WIDTH = 2;
const MIN_LABELLED_WIDTH = 30;
const MIN_TICK_DISTANCE = 40;
const HALF_TICK_WIDTH = 16;
const NOTCH_WIDTH = 3;
const MARK_WIDTH = 24;
const MAX_TURN_WIDTH = 240;
const MAX_CHART_WIDTH = 16e6; // Browsers cannot lay out a much wider element.

const viewport = byId("viewport"); // what scrolls
const tracks = byId("tracks"); // the whole chart, inside the viewport
const layers = [];
let zoom = 1; // the width of the tracks, in viewports

function fillChart() {
  byId("labels").replaceChildren();
  tracks.replaceChildren();
  layers.length = 0;
  addLayer(addRow("turn", "thin"), drawTicks);
  addLayer(addRow("events", "thin"), drawEvents);
  addChangesRow();
  lanes.filter(isShown).forEach(addLane);
  if (turns.length > 0) addContextSizeRow();
  const drawHatch = (layer) => add(layer, "div", "overlay rolled-back");
  addSpans(tracks, placeRolledBack(), drawHatch, MIN_HATCH_WIDTH);
  add(tracks, "div", "overlay").id = "cursor";
}

// Adds a name at the left and a track beside it, and returns the track.
function addRow(label, className = "") {
  const labels = byId("labels");
  add(labels, "div", `row ${className}`, label);
  byId("chart").style.setProperty("--rows", labels.children.length);
  return add(tracks, "div", `row ${className}`);
}

// `draw(layer, view)` is called to fill the empty layer each time that the view changes.
function addLayer(row, draw) {
  layers.push({ element: add(row, "div", "layer"), draw });
}

function drawView() {
  const pixelsPerTurn = tracks.clientWidth / axisLength;
  const first = viewport.scrollLeft / pixelsPerTurn;
  const last = first + viewport.clientWidth / pixelsPerTurn;
  for (const { element, draw } of layers) {
    element.replaceChildren();
    draw(element, { first, last, pixelsPerTurn });
  }
}

function setPlace(element, from, to) {
  element.style.left = `${(100 * from) / axisLength}%`;
  element.style.width = `${(100 * (to - from)) / axisLength}%`;
}

// Adds a layer of spans, which must be in order of their start. `drawSpan(layer, span, pixels)`
// returns the element for one span.
//
// A span narrower than `minWidth` is widened so that it can be seen and clicked, and its `pixels`
// is then 0. Any other narrow span that it covers is not drawn.
function addSpans(row, spans, drawSpan, minWidth = MIN_SPAN_WIDTH) {
  addLayer(row, (layer, view) => {
    const minLength = minWidth / view.pixelsPerTurn;
    let coveredUpTo = -Infinity;
    for (const span of spans) {
      const isInView = span.to >= view.first && span.from <= view.last;
      if (!isInView) continue;
      const isNarrow = span.to - span.from < minLength;
      if (!isNarrow) {
        // Clip it to the view, so that its label stays in sight.
        const from = Math.max(span.from, view.first);
        const to = Math.min(span.to, view.last);
        setPlace(drawSpan(layer, span, (to - from) * view.pixelsPerTurn), from, to);
      } else if (span.from >= coveredUpTo) {
        const from = Math.min(span.from, axisLength - minLength);
        coveredUpTo = from + minLength;
        const element = drawSpan(layer, span, 0);
        setPlace(element, from, coveredUpTo);
        // The request under the pointer may not be the span's own.
        if (span.target) element.onclick ??= (click) => chooseInChart(click, span.target);
      }
    }
  });
}

function drawTicks(layer, view) {
  const step = chooseTickStep(view.pixelsPerTurn);
  const firstCount = step * Math.max(1, Math.floor(view.first / step));
  const lastCount = Math.min(turns.length, view.last + 1);
  for (let count = firstCount; count <= lastCount; count += step) {
    const pixelsToEnd = (turns.length - count) * view.pixelsPerTurn;
    const wouldBeCutOff = step > 1 && pixelsToEnd < HALF_TICK_WIDTH;
    if (wouldBeCutOff) break;
    setPlace(add(layer, "div", "tick", turns[count - 1].number), count - 1, count);
  }
}

// Returns the least of 1, 2, 5, 10, 20, 50 and so on that leaves room between two turn numbers.
function chooseTickStep(pixelsPerTurn) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, MIN_TICK_DISTANCE / pixelsPerTurn)));
  const steps = [power, 2 * power, 5 * power, 10 * power];
  return steps.find((step) => step * pixelsPerTurn >= MIN_TICK_DISTANCE) ?? power;
}

// Events whose marks would overlap share one mark.
function drawEvents(layer, view) {
  const maxLeft = axisLength * view.pixelsPerTurn - MARK_WIDTH;
  const groups = [];
  for (const event of events) {
    const isInView = event.from >= view.first && event.from <= view.last + ROUNDING_ERROR;
    if (!isInView) continue;
    const centredLeft = event.from * view.pixelsPerTurn - MARK_WIDTH / 2;
    const left = Math.max(0, Math.min(centredLeft, maxLeft));
    const previous = groups.at(-1);
    if (previous && left < previous.left + MARK_WIDTH) previous.members.push(event);
    else groups.push({ left, members: [event] });
  }
  for (const { left, members } of groups) {
    addMark(layer, members).style.left = `${left}px`;
  }
}

// A mark for several events shows their number, and each click on it opens the next of them.
function addMark(layer, members) {
  function openNext(click) {
    const nextIndex = (members.indexOf(chosen) + 1) % members.length;
    chooseInChart(click, members[nextIndex]);
  }

  let mark;
  if (members.length === 1) {
    mark = addButton(layer, `mark ${members[0].kind}`, getSymbol(members[0]), openNext);
  } else {
    const count = members.length > MAX_COUNT_ON_A_MARK ? "…" : members.length;
    mark = addButton(layer, "mark several", count, openNext);
  }
  const texts = members.slice(0, MAX_EVENTS_IN_A_TOOLTIP).map((event) => event.text);
  mark.title = formatTitle(splitLabel(texts.join("\n")));
  mark.ariaLabel = mark.title;
  mark.tabIndex = -1; // The keyboard reaches it by the arrow keys, and in the list of events.
  return mark;
}

function getSymbol(event) {
  return SYMBOLS[event.kind] ?? "◆";
}

function addChangesRow() {
  const toSpan = (target) => ({ from: target.from, to: target.from, target });
  const spans = listChangedRequests().map(toSpan);
  addSpans(addRow("changes", "thin"), spans, (layer) => add(layer, "div", "notch"), NOTCH_WIDTH);
}

function addLane({ section, spans }) {
  const row = addRow(section);
  const values = spans.filter((span) => span.label !== null && span.to > span.from);
  const faults = faultSpans.filter((span) => span.finding.section === section);
  const duplicates = faults.filter((span) => span.finding.kind === "duplicate");
  const untrue = faults.filter((span) => isUntrue(span.finding));
  addSpans(row, values, drawValue);
  addSpans(row, duplicates, drawFault);
  addSpans(row, untrue, drawFault);
}

function drawValue(layer, { label, colour }, pixels) {
  const className = pixels > 0 ? "value" : "value brief";
  const text = pixels > MIN_LABELLED_WIDTH ? label : "";
  const element = addLabel(layer, "div", className, text);
  element.style.setProperty("--hue", HUES[colour % HUES.length]);
  element.title = formatTitle(splitLabel(label));
  return element;
}

function drawFault(layer, { finding, target }) {
  const element = add(layer, "div", `fault ${finding.kind}`);
  element.title = formatTitle(splitText(finding.message));
  element.onclick = (click) => chooseInChart(click, target, finding);
  return element;
}

// Plots each request's tokens as steps. The browser scales this one path, so it needs no layer.
function addContextSizeRow() {
  const peak = requests.reduce((most, request) => Math.max(most, request.tokens), 1);
  const row = addRow(`context size\nup to ${describeCount(peak, "token")}`, "plot");
  const steps = requests.map((request) => {
    const percentFromTop = 100 - (100 * request.tokens) / peak;
    return `V${percentFromTop.toFixed(1)}H${request.to}`;
  });
  const svg = addSvgElement(row, "svg");
  svg.setAttribute("viewBox", `0 0 ${axisLength} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  addSvgElement(svg, "path").setAttribute("d", `M0 100${steps.join("")}V100Z`);
}

function addSvgElement(parent, tag) {
  return parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
}

// Puts the cursor on a stop, and scrolls to it if it is out of view.
function moveCursor({ from, to }) {
  const cursor = byId("cursor");
  setPlace(cursor, from, to);
  cursor.style.marginLeft = from === axisLength ? "-2px" : ""; // At the end it would be clipped.
  const left = cursor.offsetLeft - viewport.scrollLeft;
  const isInView = left >= 0 && left + cursor.offsetWidth <= viewport.clientWidth + 1;
  if (!isInView) centreOnCursor();
}

function centreOnCursor() {
  const cursor = byId("cursor");
  viewport.scrollLeft = cursor.offsetLeft + (cursor.offsetWidth - viewport.clientWidth) / 2;
}

// Zooms around the cursor. A factor of 1 fits the chart to the window again.
function zoomBy(factor) {
  const maxWidth = Math.min(MAX_CHART_WIDTH, axisLength * MAX_TURN_WIDTH);
  const maxZoom = Math.max(1, maxWidth / viewport.clientWidth);
  zoom = Math.max(1, Math.min(maxZoom, zoom * factor));
  tracks.style.width = `${100 * zoom}%`;
  // `disabled` would take the keyboard's focus away from the button.
  byId("zoom-in").ariaDisabled = zoom >= maxZoom;
  byId("zoom-out").ariaDisabled = zoom <= 1;
  centreOnCursor();
  drawView();
}
