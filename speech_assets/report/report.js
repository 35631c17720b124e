// The table of drops. Each block stays one string, searched as it is, and only a page of rows becomes
// elements. A corpus's words reach the page through `textContent` alone.
"use strict";

const PAGE_ROWS = 20;
const SEARCHED_END = "\x1f";
const CELLS = ["id", "speaker", "text", "detail", "origin", "setting", "seconds", "position", "path", "start", "length"];

const [search, reason, summary, previous, next, rows] =
  ["search", "reason", "status", "previous", "next", "rows"].map((id) => document.getElementById(id));
const blocks = [...document.querySelectorAll("[data-block]")].map((node) => (
  { node, reason: node.dataset.block, rows: Number(node.dataset.rows) }
));
let view = { found: [], total: 0, first: 0, complete: true };

function unpack(block) {
  block.text ??= (async () => {
    const packed = atob(block.node.textContent);
    const bytes = new Uint8Array(packed.length);
    for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
    block.node.remove();
    block.node = null;
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  })();
  return block.text;
}

function pattern(query) {
  const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const speaker = query.match(/^speaker:\s*(.+)/);
  return speaker ? new RegExp(`^[^\\t\\n]*\\t${literal(speaker[1])}\\t`, "gm") : new RegExp(literal(query), "gi");
}

// Where each line with a match in its searched cells starts.
function matching(text, wanted) {
  const starts = [];
  wanted.lastIndex = 0;
  for (let match; (match = wanted.exec(text));) {
    const start = match.index && text.lastIndexOf("\n", match.index - 1) + 1;
    if (match.index < text.indexOf(SEARCHED_END, start)) starts.push(start);
    wanted.lastIndex = text.indexOf("\n", match.index) + 1 || text.length;
  }
  return starts;
}

async function find() {
  const query = search.value.trim();
  const wanted = query && pattern(query);
  const mine = (view = { found: [], total: 0, first: 0, complete: false });
  let pausedAt = performance.now();
  for (const block of blocks.filter((block) => !reason.value || block.reason === reason.value)) {
    const starts = wanted ? matching(await unpack(block), wanted) : null;
    const count = starts ? starts.length : block.rows;
    mine.found.push({ block, starts, count });
    mine.total += count;
    if (performance.now() - pausedAt > 30) {  // lets the person type on
      await show(mine);
      await new Promise((resume) => setTimeout(resume));
      pausedAt = performance.now();
    }
    if (view !== mine) return;
  }
  mine.complete = true;
  await show(mine);
}

async function show(shown) {
  const first = shown.first;
  const last = Math.min(first + PAGE_ROWS, shown.total);
  const page = [];
  let before = 0;
  for (const { block, starts, count } of shown.found) {
    if (before < last && before + count > first) {
      const text = await unpack(block);
      for (const start of (starts ?? matching(text, /\t/g)).slice(Math.max(0, first - before), last - before)) {
        page.push([block.reason, text.slice(start, text.indexOf("\n", start))]);
      }
    }
    before += count;
  }
  if (view !== shown || first !== shown.first) return;
  if (shown.drawn !== `${first}-${last}`) rows.replaceChildren(...page.map(([code, line]) => row(code, line)));
  shown.drawn = `${first}-${last}`;
  const [from, to, total] = [first + 1, last, shown.total].map((n) => n.toLocaleString("en"));
  const none = !shown.complete ? "Searching" : blocks.length ? "No drop matches" : "Nothing was dropped";
  summary.textContent = (shown.total ? `${from}–${to} of ${total}` : none) + (shown.complete ? "" : "…");
  previous.disabled = first === 0;
  next.disabled = last >= shown.total;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className, dir: "auto" });
  made.append(...children);
  return made;
}

function row(code, line) {
  const drop = Object.fromEntries(line.split(/[\t\x1f]/).map((cell, n) => [CELLS[n], cell]));
  const note = (text) => element("small", "line", text);
  const facts = [drop.speaker && `speaker ${drop.speaker.replace(/^(.{16}).+/, "$1…")}`, drop.seconds && `${drop.seconds} s`];
  const origin = Object.assign(note(drop.origin.replace(/^.*\/(?=[^/]+$)/, "")), { title: drop.origin });
  return element("tr", "",
    element("td", "", element("b", "", drop.id), note(facts.filter(Boolean).join(" · ")), origin),
    element("td", "", element("span", "reason", code), drop.detail, note(drop.setting && `Setting: ${drop.setting}`)),
    element("td", "", Object.assign(element("div", "transcript", drop.text), { title: drop.text })),
    element("td", "", player(drop)));
}

// The whole clip from the server, if there is one; else the page's own excerpt, or the corpus's file.
function player(drop) {
  if (!drop.position) return "";
  const start = Number(drop.start);
  const stretch = `#t=${start}` + (drop.length ? `,${start + Number(drop.length)}` : "");
  const sources = [
    location.hostname.match(/^(127\.0\.0\.1|localhost)$/) && `clips/${drop.position}`,
    document.getElementById(`clip-${drop.position}`)?.textContent,
    location.protocol === "file:" && drop.path.startsWith("/") &&
      `file://${drop.path.split("/").map(encodeURIComponent).join("/")}${stretch}`,
  ].filter(Boolean);
  const absent = element("small", "", "The audio is out of this page's reach.");
  if (!sources.length) return absent;
  const audio = Object.assign(document.createElement("audio"), { controls: true, preload: "metadata", src: sources.shift() });
  audio.addEventListener("error", () => (sources.length ? (audio.src = sources.shift()) : audio.replaceWith(absent)));
  return audio;
}

search.addEventListener("input", find);
reason.addEventListener("change", find);
for (const [button, step] of [[previous, -PAGE_ROWS], [next, PAGE_ROWS]]) {
  button.addEventListener("click", () => {
    if (view.first + step < 0 || view.first + step >= view.total) return;
    view.first += step;
    show(view);
  });
}
for (const link of document.querySelectorAll("[data-reason], [data-speaker]")) {
  link.addEventListener("click", () => {
    reason.value = link.dataset.reason ?? "";
    search.value = link.dataset.speaker ? `speaker:${link.dataset.speaker}` : "";
    find();
  });
}
document.addEventListener("play", ({ target }) => {
  for (const audio of document.querySelectorAll("audio")) if (audio !== target) audio.pause();
}, true);

find().then(async () => {
  for (const block of blocks) await unpack(block);  // ahead of the first search
});
