// Shows how two texts differ: what was removed, what was added, and some or all of what they share.
//
// The texts are compared line by line, and then each run of differing lines is narrowed to the
// words that differ. So "Rule 150 holds." and "Rule 150 lapses." show as
//
//     Rule 150 <del>holds.</del><ins>lapses.</ins>
//
// The comparison takes one pass, so a line that moved shows as removed and added.

const CONTEXT_LENGTH = 60; // characters of shared text on each side of a difference
const SHORTEST_OMISSION = 10; // Less shared text than this is not worth replacing with "[…]".
// After a space or a slash, and around the punctuation of JSON.
const WORD_BOUNDARY = /(?<=[\s/"[{])|(?=["\]}]|,\D)/;

// The lines of a text, which are taken from the front.
class LineQueue {
  #lines;
  #position = 0;
  #remainingCounts = new Map();

  constructor(text) {
    this.#lines = text.split(/(?<=\n)/);
    for (const line of this.#lines) this.#count(line, 1);
  }

  get isEmpty() {
    return this.#position === this.#lines.length;
  }

  peek() {
    return this.#lines[this.#position];
  }

  take() {
    const line = this.peek();
    this.#position += 1;
    this.#count(line, -1);
    return line;
  }

  // Whether the line is among those that have not been taken.
  has(line) {
    return this.#remainingCounts.get(line) > 0;
  }

  #count(line, change) {
    this.#remainingCounts.set(line, (this.#remainingCounts.get(line) ?? 0) + change);
  }
}

// Returns hunks, each with lines that both texts share, and then the lines removed and added.
function compareLines(oldText, newText) {
  const oldLines = new LineQueue(oldText);
  const newLines = new LineQueue(newText);
  let hunk = { shared: "", removed: "", added: "" };
  const hunks = [hunk];
  while (!oldLines.isEmpty || !newLines.isEmpty) {
    if (oldLines.peek() === newLines.peek()) {
      if (hunk.removed || hunk.added) {
        hunk = { shared: "", removed: "", added: "" };
        hunks.push(hunk);
      }
      oldLines.take();
      hunk.shared += newLines.take();
    } else if (!newLines.isEmpty && !oldLines.has(newLines.peek())) {
      hunk.added += newLines.take();
    } else {
      hunk.removed += oldLines.take();
    }
  }
  return hunks;
}

// Returns the words that open both texts, those that differ in each, and those that end both.
function compareWords(oldText, newText) {
  const oldWords = oldText.split(WORD_BOUNDARY);
  const newWords = newText.split(WORD_BOUNDARY);
  const mostShared = Math.min(oldWords.length, newWords.length);
  let head = 0;
  while (head < mostShared && oldWords[head] === newWords[head]) head += 1;
  let tail = 0;
  while (head + tail < mostShared && oldWords.at(-1 - tail) === newWords.at(-1 - tail)) tail += 1;
  return {
    opening: oldWords.slice(0, head).join(""),
    removed: oldWords.slice(head, oldWords.length - tail).join(""),
    added: newWords.slice(head, newWords.length - tail).join(""),
    ending: oldWords.slice(oldWords.length - tail).join(""),
  };
}

// Like `compareWords`, but may leave the lines whole. The old and the new words share one line,
// and direction.js could not find its values if those words began or ended a string.
function narrowHunk({ removed, added }) {
  const narrowed = compareWords(removed, added);
  const marksQuote = (narrowed.removed + narrowed.added).includes('"');
  if (!marksQuote || !RIGHT_TO_LEFT.test(removed + added)) return narrowed;
  const needsLineBreak = removed && added && !removed.endsWith("\n");
  return { opening: "", removed: needsLineBreak ? `${removed}\n` : removed, added, ending: "" };
}

// Returns the parts for `addMarkedText`. Shared text comes first, last, and between two changes.
function listParts(hunks) {
  let shared = { tag: "span", text: "" };
  const parts = [shared];
  for (const hunk of hunks) {
    const { opening, removed, added, ending } = narrowHunk(hunk);
    shared.text += hunk.shared + opening;
    if (!removed && !added) continue;
    shared = { tag: "span", text: ending };
    parts.push({ tag: "del", text: removed }, { tag: "ins", text: added }, shared);
  }
  return parts;
}

// Keeps the ends of a shared part that are next to a change, and leaves out the rest.
function omitMiddle(part, index, parts) {
  const { tag, text } = part;
  const start = index === 0 ? 0 : CONTEXT_LENGTH;
  const end = index === parts.length - 1 ? text.length : text.length - CONTEXT_LENGTH;
  if (tag !== "span" || end - start <= SHORTEST_OMISSION) return [part];
  return [
    { tag, text: text.slice(0, start) },
    { tag, text: text.slice(start, end), instead: " […] " },
    { tag, text: text.slice(end) },
  ];
}

function addDifference(parent, oldText, newText) {
  const parts = listParts(compareLines(oldText, newText));
  addMarkedText(add(parent, "pre"), parts.flatMap(omitMiddle));
}

// Returns hunks as `compareLines` does, from the version before this one.
function listHunks(version) {
  const joinLines = (lines) => lines.map((line) => `${line}\n`).join("");
  const oldLines = listLines(version.previous);
  const hunks = [];
  let position = 0;
  for (const [start, end, added] of version.hunks.flatMap(pairLines)) {
    const shared = joinLines(oldLines.slice(position, start));
    hunks.push({ shared, removed: joinLines(oldLines.slice(start, end)), added: joinLines(added) });
    position = end;
  }
  hunks.push({ shared: joinLines(oldLines.slice(position)), removed: "", added: "" });
  return hunks;
}

// Where as many lines came as went, each is marked against the one that it replaced.
function pairLines([start, end, added]) {
  if (added.length !== end - start) return [[start, end, added]];
  return added.map((line, index) => [start + index, start + index + 1, [line]]);
}

// Adds the whole text of a version. If `isMarked`, what it changed in the one before is marked.
function addVersion(parent, version, isMarked) {
  if (!isMarked || !version.previous) {
    add(parent, "pre", "", listLines(version).join("\n"));
    return;
  }
  const box = add(parent, "pre");
  addMarkedText(box, listParts(listHunks(version)));
  const firstMark = box.querySelector("del, ins");
  if (firstMark) box.scrollTop = firstMark.offsetTop - box.clientHeight / 2;
}
