// Fills the header and the lists, and starts the page.

const MOST_REQUESTS_SHOWN_AT_ONCE = 500;

function fillHeader() {
  const facts = [
    ...data.source,
    describeCount(turns.length, "turn"),
    describeCount(data.findings.length, "finding"),
  ];
  if (data.without.length > 0) facts.push(`without ${data.without.join(", ")}`);
  if (data.notJudged.length > 0) facts.push("some or all settings not judged");
  document.title = formatTitle(splitText(data.name));
  add(byId("name"), "span", "", data.name);
  addFacts(byId("summary"), "span", "", facts);
}

function fillFindings() {
  const list = byId("findings");
  for (const finding of data.findings) {
    const element = addFinding(list, finding, finding.target ? "button" : "div");
    if (finding.target) element.onclick = () => chooseAndScroll(finding.target, finding);
    listButtons.set(finding, element);
  }
  for (const reason of data.notJudged) {
    add(list, "p", "", `Settings not judged, because ${reason}.`);
  }
}

// An event that is a finding is in the list of findings instead.
function fillEvents() {
  for (const event of events.filter((event) => !event.finding)) {
    listButtons.set(event, addEventButton(byId("events"), event));
  }
}

function fillChanges() {
  const list = byId("changes");
  list.replaceChildren();
  for (const request of requests) listButtons.delete(request);
  for (const request of listChangedRequests()) {
    const button = addButton(list, "item", "", () => chooseAndScroll(request));
    add(button, "strong", "", nameRequest(request));
    for (const { summary } of request.changes.filter(isShown)) addLabel(button, "div", "", summary);
    listButtons.set(request, button);
  }
  noteIfEmpty(list);
}

function noteIfEmpty(list) {
  if (list.children.length === 0) add(list, "p", "faint", "None.");
}

// There can be tens of thousands of requests, so a long table is built when it is first opened.
function fillUsage() {
  const box = byId("usage");
  box.parentElement.hidden = data.usage.length === 0;
  add(box, "summary", "faint", `${describeCount(data.usage.length, "request")}, as reported`);
  box.open = data.usage.length <= MOST_REQUESTS_SHOWN_AT_ONCE;
  fillWhenOpen(box, () => addUsageTable(add(box, "div", "list"), data.usage, true));
}

function fillSizes() {
  const total = data.sizes.reduce((sum, size) => sum + size.bytes, 0);
  for (const { kind, bytes, label } of data.sizes) {
    const row = add(byId("sizes"), "tr");
    add(row, "td", "", kind);
    add(row, "td", "", label);
    add(row, "td", "", `${Math.round((100 * bytes) / total)}%`);
  }
}

// The page opens on the first stale or missing setting, or else at the start.
function showFirstStop() {
  const finding = data.findings.find((one) => isUntrue(one) && one.target);
  if (finding) showStop(finding.target, finding);
  else if (stops.length > 0) showStop(requests[0] ?? stops[0]);
  else add(detail, "p", "faint", "This file has no turns.");
}

function start() {
  fillHeader();
  addSectionBoxes();
  fillChart();
  fillFindings();
  fillEvents();
  fillChanges();
  fillUsage();
  fillSizes();
  document.querySelectorAll(".list").forEach(noteIfEmpty);
  byId("controls").hidden = turns.length === 0;
  byId("timeline").hidden = stops.length === 0 && lanes.length === 0;
  listenToControls();
  showFirstStop();
  followUrl();
  zoomBy(1);
}

start();
