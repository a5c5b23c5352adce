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
