// Finds the values in a text, so that each can be drawn as one piece, in its own direction.
//
// A browser orders a whole line at once. Left to itself, it takes two Hebrew values and the arrow
// between them for one run, and "old -> new" reads backwards. If each run of Hebrew words were
// isolated, a sentence with a number in it would fall apart. So the unit is the value:
//
//     in a label                     what labels.py has put between Unicode's isolates
//     in a line of JSON              each string
//     in an amendment's path         each key
//     in <tag>value</tag>            the value
//     in "- name: description"       the description
//     in any other line              each quotation, if no right-to-left letter is outside them,
//                                    and else the line
//
// A value's first letter gives its direction. The functions return pieces, which together are the
// whole text. Each has its `text`, and a value has the `direction` "ltr" or "rtl".

const ISOLATE_STARTS = { ltr: "\u2066", rtl: "\u2067" };
const ISOLATE_END = "\u2069";

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

// Each of these captures the values in a line, for `split`.
const QUOTATIONS = /(?<!\\)("(?:[^"\\]|\\.)*")/u;
const KEYS_AND_QUOTATIONS = /(?<!\\)("(?:[^"\\]|\\.)*"|[\p{L}\p{N}_-]+)/u;
const TAGGED_VALUES = /(?<=>)([^<>]+)(?=<\/)/u;
const DESCRIPTION = /(?<=^(?:> )?- [\w.:/-]{1,128}: )(.+)/su;

const LINE_OPENING = /^[\s>]*(?:- )?/u; // an indent, an amendment's quoting mark and a bullet
const AMENDED_PATH = /^[\p{L}\p{N}_.[\]"-]+ (?:= |is removed$)/u; // with its quotations emptied
const TAGGED_LINE = /^\s*<\w.*<\/\w+>$/su;

function splitLabel(label) {
  const pieces = [];
  for (const ended of label.split(ISOLATE_END)) {
    const [before, start, value] = ended.split(/([\u2066\u2067])/u);
    pieces.push({ text: before });
    if (start) pieces.push({ text: value, direction: start === ISOLATE_STARTS.rtl ? "rtl" : "ltr" });
  }
  return pieces;
}

function splitText(text) {
  if (!RIGHT_TO_LEFT.test(text)) return [{ text }];
  return text.split(/(\r?\n)/).flatMap(splitLine);
}

function splitLine(line) {
  if (!RIGHT_TO_LEFT.test(line)) return [{ text: line }];
  const outsideQuotations = line.split(QUOTATIONS).map(emptyQuotation).join("");
  if (!RIGHT_TO_LEFT.test(outsideQuotations)) return splitAt(line, QUOTATIONS);
  const afterPath = outsideQuotations.replace(AMENDED_PATH, "");
  if (!RIGHT_TO_LEFT.test(afterPath)) return splitAt(line, KEYS_AND_QUOTATIONS);
  if (TAGGED_LINE.test(line)) return splitAt(line, TAGGED_VALUES);
  if (DESCRIPTION.test(line)) return splitAt(line, DESCRIPTION);
  const [opening] = line.match(LINE_OPENING);
  return [{ text: opening }, toValue(line.slice(opening.length))];
}

// `split` puts what it captured at the odd indexes.
function emptyQuotation(text, index) {
  return index % 2 === 1 ? '""' : text;
}

function splitAt(line, values) {
  return line.split(values).map((text, index) => (index % 2 === 1 ? toValue(text) : { text }));
}

// Text that has no right-to-left letter needs no isolating.
function toValue(text) {
  if (!RIGHT_TO_LEFT.test(text)) return { text };
  // The letter in a JSON escape such as \n is no letter of the value.
  const firstLetter = text.replace(/\\(?:u[0-9a-f]{4}|[bfnrt])/g, "").match(/\p{L}/u)?.[0] ?? "";
  return { text, direction: RIGHT_TO_LEFT.test(firstLetter) ? "rtl" : "ltr" };
}
