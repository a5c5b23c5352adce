// Puts text into the page. Text from the file goes in through `add` or `escapeForTitle` alone, so
// it is never markup, and cannot reorder the text around it.

// Control characters except tab and newline, and the marks that reorder text.
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;

// A run of words in a right-to-left script. Unless it is isolated, the browser moves a neighbouring
// arrow or slash with it, and "old -> new" reads backwards.
const RTL = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}";
const RTL_WORDS = new RegExp(`([${RTL}]+(?:[ ,.!?\u200c\u200d]{1,3}[${RTL}]+)*)`, "gu");

function byId(id) {
  return document.getElementById(id);
}

// Returns, for example, "1 turn" or "1,200 turns".
function describeCount(count, noun) {
  if (count === 1) return `1 ${noun}`;
  return `${count.toLocaleString("en")} ${noun}s`;
}

function escapeControls(text) {
  const toEscape = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replaceAll("\r\n", "\n").replace(CONTROLS, toEscape);
}

// For a tooltip or a title. Those can hold no elements, so Unicode's isolates stand in for <bdi>.
function escapeForTitle(text) {
  return escapeControls(text).replace(RTL_WORDS, "\u2068$1\u2069");
}

// Appends a new element that holds `text`, and returns it.
function add(parent, tag, className = "", text = "") {
  const element = document.createElement(tag);
  if (className) element.className = className;
  const pieces = escapeControls(text).split(RTL_WORDS);
  for (const [index, piece] of pieces.entries()) {
    const isRightToLeft = index % 2 === 1; // `split` puts what it captured at the odd indexes.
    if (isRightToLeft) {
      const isolate = document.createElement("bdi");
      isolate.textContent = piece;
      element.append(isolate);
    } else if (piece) {
      element.append(piece);
    }
  }
  return parent.appendChild(element);
}

function addButton(parent, className, text, onclick) {
  const button = add(parent, "button", className, text);
  button.type = "button";
  button.onclick = onclick;
  return button;
}
