// Shows how two texts differ: what was removed, what was added, and a little of what they share.
//
// The texts are compared line by line, and then each run of differing lines is narrowed to the
// words that differ. So "Rule 150 holds." and "Rule 150 lapses." show as
//
//     Rule 150 <del>holds.</del><ins>lapses.</ins>
//
// The comparison takes one pass, so a line that moved shows as removed and added.

const CONTEXT_LENGTH = 60; // characters of shared text on each side of a difference
const SHORTEST_OMISSION = 10; // Less shared text than this is not worth replacing with "[…]".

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
  const afterSpaceOrSlash = /(?<=[\s/])/;
  const oldWords = oldText.split(afterSpaceOrSlash);
  const newWords = newText.split(afterSpaceOrSlash);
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

// Keeps that many characters at each end of the text, and leaves out the middle.
function omitMiddle(text, headLength, tailLength) {
  if (text.length <= headLength + tailLength + SHORTEST_OMISSION) return text;
  return `${text.slice(0, headLength)} […] ${text.slice(text.length - tailLength)}`;
}

function addDifference(parent, oldText, newText) {
  const box = add(parent, "pre");
  let shared = ""; // the text since the last difference
  let headLength = 0; // The start of the whole text follows no difference, so none of it is kept.
  for (const hunk of compareLines(oldText, newText)) {
    const { opening, removed, added, ending } = compareWords(hunk.removed, hunk.added);
    shared += hunk.shared + opening;
    if (!removed && !added) continue;
    add(box, "span", "", omitMiddle(shared, headLength, CONTEXT_LENGTH));
    if (removed) add(box, "del", "", removed);
    if (added) add(box, "ins", "", added);
    shared = ending;
    headLength = CONTEXT_LENGTH;
  }
  add(box, "span", "", omitMiddle(shared, headLength, 0));
}
