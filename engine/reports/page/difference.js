// Shows what goes and what comes between two texts, with a little of what they share.

const SHARED_SHOWN = 60; // characters on each side of a difference

// Runs of lines, each `shared` by both texts and followed by those that go and come.
// It takes one pass, so a moved line counts as one that goes and one that comes.
function hunksOf(before, after) {
  const [old, now] = [before, after].map((text) => text.split(/(?<=\n)/));
  const [oldLeft, nowLeft] = [old, now].map((lines) =>
    lines.reduce((counts, line) => counts.set(line, (counts.get(line) ?? 0) + 1), new Map()),
  );
  const take = (counts, line) => (counts.set(line, counts.get(line) - 1), line);
  const hunks = [{ shared: "", gone: "", come: "" }];
  for (let [i, j] = [0, 0]; i < old.length || j < now.length; ) {
    const hunk = hunks.at(-1);
    if (old[i] === now[j]) {
      if (hunk.gone || hunk.come) hunks.push({ shared: "", gone: "", come: "" });
      take(oldLeft, old[i++]);
      hunks.at(-1).shared += take(nowLeft, now[j++]);
    } else if (i === old.length || (j < now.length && !oldLeft.get(now[j]))) {
      hunk.come += take(nowLeft, now[j++]);
    } else {
      hunk.gone += take(oldLeft, old[i++]);
    }
  }
  return hunks;
}

// The words that open both texts, what differs in each, and the words that end both.
function aroundDifference(before, after) {
  const [old, now] = [before, after].map((text) => text.split(/(?<=[\s/])/));
  const most = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === now[head]) head += 1;
  while (head + tail < most && old.at(-1 - tail) === now.at(-1 - tail)) tail += 1;
  const middles = [old, now].map((words) => words.slice(head, words.length - tail));
  return [old.slice(0, head), ...middles, old.slice(old.length - tail)].map((words) => words.join(""));
}

function addDifference(parent, before, after) {
  const box = add(parent, "pre");
  let shared = "";
  const addShared = (isLast) => {
    const [head, tail] = [box.children.length ? SHARED_SHOWN : 0, isLast ? 0 : SHARED_SHOWN];
    const cut = `${shared.slice(0, head)} […] ${shared.slice(shared.length - tail)}`;
    add(box, "span", "", shared.length > head + tail + 10 ? cut : shared);
  };
  for (const hunk of hunksOf(before, after)) {
    const [opening, gone, come, ending] = aroundDifference(hunk.gone, hunk.come);
    shared += hunk.shared + opening;
    if (!gone && !come) continue;
    addShared(false);
    if (gone) add(box, "del", "", gone);
    if (come) add(box, "ins", "", come);
    shared = ending;
  }
  addShared(true);
}
