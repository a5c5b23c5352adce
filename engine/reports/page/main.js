// Keeps the choice of a request or an event, in the page and in its URL, and fills the lists.

const changed = requests.filter((request) => request.changes.length);
const stops = [...events, ...requests].sort((one, other) => one.from - other.from);
const listed = new Map(); // a request, an event or a finding, to its buttons in the lists
let chosen;

const isRequest = (stop) => "said" in stop;
const nextChange = () => changed.find(({ from }) => from > chosen.from || (from === chosen.from && !isRequest(chosen)));
const previousChange = () => changed.findLast(({ from }) => from < chosen.from);

function choose(stop, finding) {
  if (!stop) return;
  show(stop, finding);
  const later = stop.number > 1 ? `&request=${stop.number}` : "";
  history.replaceState(null, "", isRequest(stop) ? `#turn=${stop.turn.number}${later}` : `#event=${stop.number}`);
}

function show(stop, finding) {
  chosen = stop;
  const hadFocus = detail.contains(document.activeElement);
  detail.replaceChildren();
  if (isRequest(stop)) showRequest(stop, finding);
  else showEvent(stop);
  if (hadFocus) detail.focus({ preventScroll: true });
  if (document.activeElement !== byId("turn")) byId("turn").value = stop.turn?.number ?? "";
  refuse("");
  moveCursor(stop);
  byId("next-change").ariaDisabled = !nextChange();
  byId("previous-change").ariaDisabled = !previousChange();
  document.querySelectorAll("[aria-current]").forEach((button) => (button.ariaCurrent = null));
  for (const button of listed.get(finding ?? stop) ?? []) {
    button.ariaCurrent = true;
    const list = button.parentElement;
    const top = button.offsetTop - list.offsetTop;
    if (top < list.scrollTop || top > list.scrollTop + list.clientHeight - 20) list.scrollTop = top;
  }
}

// On a narrow screen the lists lie below the chart and the detail, out of sight of both.
function chooseAndShow(stop, finding) {
  choose(stop, finding);
  const top = detail.getBoundingClientRect().top;
  const chartTop = byId("chart").getBoundingClientRect().top;
  if (chartTop < 0 || top > innerHeight * 0.7) scrollBy(0, Math.max(chartTop, top - innerHeight * 0.55));
}

function refuse(message) {
  byId("refusal").textContent = isolated(message);
  byId("turn").ariaInvalid = Boolean(message);
}

function refuseTurn(number) {
  const range = turns.length ? `Its turns run from ${turns[0].number} to ${turns.at(-1).number}.` : "It has none.";
  refuse(`This file has no turn ${number.slice(0, 20)}. ${range}`);
}

function followUrl() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const [turn, request, event] = ["turn", "request", "event"].map((key) => asked.get(key));
  const stop = event === null ? requestAt(Number(turn), Number(request ?? 1)) : events[Number(event) - 1];
  if (stop) show(stop);
  else if (event !== null) refuse("This file has no such event.");
  else if (requestAt(Number(turn), 1)) refuse(`Turn ${Number(turn)} has no such request.`);
  else if (turn) refuseTurn(turn);
}

function listen() {
  byId("zoom-in").onclick = () => zoomBy(4);
  byId("zoom-out").onclick = () => zoomBy(1 / 4);
  byId("next-change").onclick = () => choose(nextChange());
  byId("previous-change").onclick = () => choose(previousChange());
  byId("turn").max = turns.at(-1)?.number ?? 1;
  byId("turn").oninput = ({ target: { value } }) => {
    const request = requestAt(Number(value), 1);
    if (request) choose(request);
    else if (value) refuseTurn(value);
  };
  viewport.onscroll = drawView;
  window.onresize = () => zoomBy(1);
  window.onhashchange = followUrl;
  tracks.onclick = ({ clientX }) => {
    const { left, width } = tracks.getBoundingClientRect();
    const at = ((clientX - left) / width) * extent;
    choose(requests[Math.max(0, countWhile(requests, ({ from }) => from <= at) - 1)]);
  };
  viewport.onkeydown = (press) => {
    const at = stops.indexOf(chosen);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: stops.length - 1 };
    if (!Object.hasOwn(to, press.key) || press.altKey || press.metaKey) return;
    press.preventDefault();
    choose(stops[to[press.key]]);
  };
}

function fillLists() {
  const note = (key, button) => listed.set(key, [...(listed.get(key) ?? []), button]);
  for (const event of events) {
    if (event.finding) event.finding.target = event;
    else note(event, addEventButton(byId("events"), event));
  }
  for (const finding of data.findings) {
    const button = addFinding(byId("findings"), finding, finding.target ? "button" : "div");
    button.onclick = () => finding.target && chooseAndShow(finding.target, finding);
    note(finding, button);
  }
  for (const request of changed) {
    const button = addButton(byId("changes"), "item", "", () => chooseAndShow(request));
    add(button, "strong", "", nameOf(request));
    request.changes.forEach(([, text]) => add(button, "div", "", text));
    note(request, button);
  }
  for (const reason of data.notJudged) {
    add(byId("findings"), "p", "", `Settings not judged, because ${reason}.`);
  }
  for (const list of document.querySelectorAll(".list:empty")) add(list, "p", "faint", "None.");
}

function addSummary() {
  const total = data.sizes.reduce((sum, [, size]) => sum + size, 0);
  const facts = [
    ...data.source,
    counted(turns.length, "turn"),
    counted(data.findings.length, "finding"),
    data.notJudged.length && "some or all settings not judged",
  ];
  document.title = isolated(data.name);
  add(byId("name"), "span", "", data.name);
  add(byId("summary"), "span", "", facts.filter(Boolean).join(" · "));
  for (const [kind, size, label] of data.sizes) {
    const row = add(byId("sizes"), "tr");
    [kind, label, `${Math.round((100 * size) / total)}%`].forEach((text) => add(row, "td", "", text));
  }
}

addSummary();
addChart(changed);
fillLists();
listen();
const firstFault = data.findings.find((finding) => isUntrue(finding) && finding.target);
if (stops.length) show(firstFault?.target ?? requests[0] ?? stops[0], firstFault);
else add(detail, "p", "faint", "This file has no turns.");
byId("controls").hidden = !turns.length;
byId("timeline").hidden = !stops.length && !lanes.length;
followUrl();
zoomBy(1);
