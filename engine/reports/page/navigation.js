// Keeps track of the chosen stop, which is a request or an event, and handles the ways to choose
// one: clicks, keys, the controls and the URL.
//
// The URL ends in "#turn=8", "#turn=8&request=2" or "#event=3", and then in "&without=clock"
// for each section that is left out.

const ZOOM_STEP = 4;
const MAX_ECHOED_LENGTH = 20; // of a turn number in an error
const MIN_VISIBLE_HEIGHT = 20; // in pixels, of the current entry in a list

const listButtons = new Map(); // from a stop or a finding to its button in the lists
let chosen;

// Shows a stop and writes it to the URL. With no stop, it does nothing. `finding` is the one by
// which the reader came, if any.
function choose(stop, finding) {
  if (!stop) return;
  showStop(stop, finding);
  history.replaceState(null, "", buildUrlHash(stop));
}

// For a click on something in the chart that has a target of its own.
function chooseInChart(click, stop, finding) {
  click.stopPropagation(); // Otherwise the tracks would choose the request under the pointer.
  choose(stop, finding);
  viewport.focus({ preventScroll: true });
}

// For a click in a list. On a narrow screen the lists lie below the chart and the detail, so this
// scrolls until the top of the detail is near the middle of the window, or the chart is at its top.
function chooseAndScroll(stop, finding) {
  choose(stop, finding);
  const chartTop = byId("chart").getBoundingClientRect().top;
  const detailTop = detail.getBoundingClientRect().top;
  const isOutOfSight = chartTop < 0 || detailTop > innerHeight * 0.7;
  if (isOutOfSight) scrollBy(0, Math.max(chartTop, detailTop - innerHeight * 0.55));
  keepFocusInSight();
}

// If what has the keyboard's focus has left the window, the detail's heading takes the focus.
function keepFocusInSight() {
  const { top, bottom } = document.activeElement.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) focusOnDetail();
}

function focusOnDetail() {
  const heading = detail.querySelector("h2");
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  heading.scrollIntoView({ block: "nearest" });
}

// Brings the detail, the cursor, the controls and the lists in line with a stop.
function showStop(stop, finding) {
  chosen = stop;
  const detailHadFocus = detail.contains(document.activeElement);
  detail.replaceChildren();
  if (stop.isRequest) showRequest(stop, finding);
  else showEvent(stop);
  if (detailHadFocus) focusOnDetail();

  const isTypingTurn = document.activeElement === byId("turn");
  if (!isTypingTurn) byId("turn").value = stop.turn?.number ?? "";
  showError("");
  moveCursor(stop);
  byId("next-change").ariaDisabled = !findNextChange();
  byId("previous-change").ariaDisabled = !findPreviousChange();
  markCurrent(listButtons.get(finding ?? stop));
}

// Marks a button in the lists, or none, as the current one, and scrolls its list to it.
function markCurrent(button) {
  for (const marked of document.querySelectorAll("[aria-current]")) marked.ariaCurrent = null;
  if (!button) return;
  button.ariaCurrent = true;
  const list = button.parentElement;
  const top = button.offsetTop - list.offsetTop;
  const lowestVisibleTop = list.scrollTop + list.clientHeight - MIN_VISIBLE_HEIGHT;
  if (top < list.scrollTop || top > lowestVisibleTop) list.scrollTop = top;
}

function findNextChange() {
  const changed = listChangedRequests();
  // A request follows an event that has the same place.
  if (!chosen.isRequest) return changed.find((request) => request.from >= chosen.from);
  return changed.find((request) => request.from > chosen.from);
}

function findPreviousChange() {
  return listChangedRequests().findLast((request) => request.from < chosen.from);
}

// An empty message clears the error.
function showError(message) {
  byId("refusal").textContent = formatTitle(splitText(message));
  byId("turn").ariaInvalid = message !== "";
}

function showNoSuchTurn(typed) {
  let range = "It has none.";
  if (turns.length > 0) range = `Its turns run from ${turns[0].number} to ${turns.at(-1).number}.`;
  showError(`This file has no turn ${typed.slice(0, MAX_ECHOED_LENGTH)}. ${range}`);
}

function buildUrlHash(stop) {
  const fields = new URLSearchParams();
  if (stop.isRequest) fields.set("turn", stop.turn.number);
  else fields.set("event", stop.number);
  if (stop.isRequest && stop.number > 1) fields.set("request", stop.number);
  for (const section of leftOut) fields.append("without", section);
  return `#${fields}`;
}

function followUrl() {
  const asked = new URLSearchParams(location.hash.slice(1));
  leaveOut(asked.getAll("without"));
  if (asked.has("event")) {
    const event = events[Number(asked.get("event")) - 1];
    if (event) showStop(event);
    else showError("This file has no such event.");
  } else if (asked.get("turn")) {
    const turnNumber = Number(asked.get("turn"));
    const request = findRequest(turnNumber, Number(asked.get("request") ?? 1));
    if (request) showStop(request);
    else if (findRequest(turnNumber, 1)) showError(`Turn ${turnNumber} has no such request.`);
    else showNoSuchTurn(asked.get("turn"));
  }
}

function chooseTypedTurn() {
  const typed = byId("turn").value;
  const request = findRequest(Number(typed), 1);
  if (request) choose(request);
  else if (typed) showNoSuchTurn(typed);
}

function chooseClickedRequest(click) {
  const { left, width } = tracks.getBoundingClientRect();
  const place = ((click.clientX - left) / width) * axisLength;
  const begun = countWhile(requests, (request) => request.from <= place);
  choose(requests[Math.max(0, begun - 1)]);
}

function chooseByKey(press) {
  const index = stops.indexOf(chosen);
  const indexByKey = {
    ArrowLeft: index - 1,
    ArrowRight: index + 1,
    Home: 0,
    End: stops.length - 1,
  };
  const isBrowserShortcut = press.altKey || press.metaKey;
  if (isBrowserShortcut || !Object.hasOwn(indexByKey, press.key)) return;
  press.preventDefault();
  choose(stops[indexByKey[press.key]]);
}

function listenToControls() {
  byId("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
  byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
  byId("next-change").onclick = () => choose(findNextChange());
  byId("previous-change").onclick = () => choose(findPreviousChange());
  byId("turn").max = turns.at(-1)?.number ?? 1;
  byId("turn").oninput = chooseTypedTurn;
  tracks.onclick = chooseClickedRequest;
  viewport.onkeydown = chooseByKey;
  viewport.onscroll = drawView;
  window.onresize = () => zoomBy(1);
  window.onhashchange = followUrl;
}
