// Puts text into the page. Text from the file goes in through these functions alone, so it is never
// markup, and cannot reorder the text around it. Each value that direction.js finds in it gets a
// <bdi> of its own.

// Control characters except tab and newline, and the marks that reorder text.
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;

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
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, toEscape);
}

// For a tooltip or a title. Those can hold no elements, so Unicode's isolates stand in for <bdi>.
function formatTitle(pieces) {
  const formatPiece = ({ text, direction }) => {
    if (!direction) return escapeControls(text);
    return ISOLATE_STARTS[direction] + escapeControls(text) + ISOLATE_END;
  };
  return pieces.map(formatPiece).join("");
}

// Appends a new element that holds `text`, and returns it.
function add(parent, tag, className = "", text = "") {
  return addPieces(parent, tag, className, splitText(String(text)));
}

// The same, for a label that labels.py wrote.
function addLabel(parent, tag, className, label) {
  return addPieces(parent, tag, className, splitLabel(label));
}

// The same, for several texts with a dot between each two.
function addFacts(parent, tag, className, facts) {
  const pieces = facts.flatMap((fact) => [{ text: " · " }, ...splitText(fact)]);
  return addPieces(parent, tag, className, pieces.slice(1));
}

function addPieces(parent, tag, className, pieces) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const { text, direction } of pieces) {
    if (text) addIsolate(element, direction).append(escapeControls(text));
  }
  return parent.appendChild(element);
}

// Returns the element for a piece's text: a new <bdi>, or `parent` if the piece has no direction.
function addIsolate(parent, direction) {
  if (!direction) return parent;
  const isolate = document.createElement("bdi");
  isolate.dir = direction;
  return parent.appendChild(isolate);
}

// Appends one text of which some parts are marked. A part has its `text`, its `tag`, and perhaps
// the words to show `instead`. A value stays one piece even if a mark begins or ends within it.
function addMarkedText(parent, parts) {
  const pieces = splitText(parts.map((part) => part.text).join(""));
  let partIndex = 0;
  let offset = 0; // within that part
  for (const { text, direction } of pieces) {
    let container;
    let remaining = text.length;
    while (remaining > 0) {
      const part = parts[partIndex];
      const slice = part.text.slice(offset, offset + remaining);
      let shown = slice;
      if (part.instead) shown = offset === 0 ? part.instead : "";
      if (shown) {
        container ??= addIsolate(parent, direction);
        container.appendChild(document.createElement(part.tag)).append(escapeControls(shown));
      }
      remaining -= slice.length;
      offset += slice.length;
      if (offset === part.text.length) {
        partIndex += 1;
        offset = 0;
      }
    }
  }
}

function addButton(parent, className, text, onclick) {
  const button = add(parent, "button", className, text);
  button.type = "button";
  button.onclick = onclick;
  return button;
}
