// Lets the reader leave sections out, such as a clock that changes on every turn.
//
// A section that is left out has no lane, no changes, no recorded value and no statement. Its
// findings stay in their list and in their requests, with what they cite.

const leftOut = new Set(); // of section ids
const sectionBoxes = new Map(); // from a section's id to its checkbox

// Takes anything that has a `section`.
function isShown({ section }) {
  return !leftOut.has(section);
}

function listChangedRequests() {
  return requests.filter((request) => request.changes.some(isShown));
}

function addSectionBoxes() {
  for (const { section } of lanes) {
    const label = add(byId("sections"), "label");
    const box = add(label, "input");
    box.type = "checkbox";
    box.checked = true;
    box.onchange = followSectionBoxes;
    add(label, "span", "", section);
    sectionBoxes.set(section, box);
  }
  byId("sections").hidden = lanes.length === 0;
}

function followSectionBoxes() {
  leaveOut([...sectionBoxes.keys()].filter((section) => !sectionBoxes.get(section).checked));
  choose(chosen);
}

// Leaves out just these sections, and draws the chart and the list of changes again if they differ.
function leaveOut(sections) {
  const known = new Set(sections.filter((section) => sectionBoxes.has(section)));
  if (known.size === leftOut.size && [...known].every((section) => leftOut.has(section))) return;
  leftOut.clear();
  for (const section of known) leftOut.add(section);
  for (const [section, box] of sectionBoxes) box.checked = !leftOut.has(section);
  fillChart();
  fillChanges();
  if (chosen) showStop(chosen);
  zoomBy(1);
}
