// Puts text into the page. `add` is the only way in, so none of it is ever markup.

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Control characters but tab and newline, and the marks that reorder text.
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
// Words in a right-to-left script. Left alone, they would drag an arrow or a slash with them.
const RTL = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}";
const RTL_WORDS = new RegExp(`([${RTL}]+(?:[ ,.!?\u200c\u200d]{1,3}[${RTL}]+)*)`, "gu");

function spelledOut(text) {
  const spell = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replaceAll("\r\n", "\n").replace(CONTROLS, spell);
}

function add(parent, tag, className = "", text = "") {
  const element = document.createElement(tag);
  if (className) element.className = className;
  spelledOut(text).split(RTL_WORDS).forEach((piece, at) => {
    if (at % 2) element.appendChild(document.createElement("bdi")).textContent = piece;
    else if (piece) element.append(piece);
  });
  return parent.appendChild(element);
}

// For a tooltip or a title, which can hold no elements.
const isolated = (text) => spelledOut(text).replace(RTL_WORDS, "\u2068$1\u2069");

function addButton(parent, className, text, onclick) {
  return Object.assign(add(parent, "button", className, text), { type: "button", onclick });
}

// What goes and what comes between two texts, with a little of what they share around it.
function addDifference(parent, before, after) {
  const CONTEXT = 80;
  const [old, now] = [before, after].map((text) => text.split(/(?<=[\s/])/));
  let [head, tail] = [0, 0];
  const most = Math.min(old.length, now.length);
  while (head < most && old[head] === now[head]) head += 1;
  while (head + tail < most && old.at(-1 - tail) === now.at(-1 - tail)) tail += 1;
  const [opening, ending] = [old.slice(0, head).join(""), old.slice(old.length - tail).join("")];
  const [gone, come] = [old, now].map((words) =>
    words.slice(head, words.length - tail).join("").split(/(?<=\n)/),
  );
  const box = add(parent, "pre");
  add(box, "span", "", opening.length > CONTEXT ? `…${opening.slice(-CONTEXT)}` : opening);
  for (const [tag, lines, others] of [["del", gone, new Set(come)], ["ins", come, new Set(gone)]]) {
    const own = lines.filter((line) => !others.has(line));
    const isMoved = gone.length === come.length && !own.length;
    let hasSkipped = false;
    for (const line of lines) {
      const isShown = isMoved || !others.has(line);
      if (isShown && line) add(box, tag, "", line);
      else if (!isShown && !hasSkipped) add(box, "span", "", "…\n");
      hasSkipped = !isShown;
    }
  }
  add(box, "span", "", ending.length > CONTEXT ? `${ending.slice(0, CONTEXT)}…` : ending);
}
