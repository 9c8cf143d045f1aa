// The pieces that the page is built from. Strings become text nodes, so no name is ever read as markup.

import { address, here } from "./address.js";

export const PAGE = 50;
// From empty to full, ever lighter, so that it reads without telling hues apart.
const RAMP = [
  [31, 58, 86],
  [47, 143, 157],
  [140, 201, 138],
  [246, 196, 83],
  [255, 236, 190],
];
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TONES = {
  good: ["up", "active", "done", "finished"],
  warm: ["disabled", "waiting", "verify", "preempted", "skipped", "applying", "cancelling"],
  bad: ["down", "fenced", "error", "failed"],
};

export const $ = (id) => document.getElementById(id);
export const number = new Intl.NumberFormat("en").format;
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (used, capacity) => `${capacity ? Math.round((100 * used) / capacity) : 0}%`;
export const rgb = (colour) => `rgb(${colour})`;
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const amounts = (map) =>
  Object.entries(map)
    .map(([name, value]) => `${number(value)}\u00a0${name}`)
    .join(", ");
export const pairs = (map) => Object.entries(map).map(([key, value]) => `${key}=${value}`);
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
export const time = (seconds) => seconds && TIME.format(seconds * 1000);
export const andMore = (name, count) => (count > 1 ? `${name} and ${number(count - 1)} more` : name);
export const contains = (text, search = "") => text.toLowerCase().includes(search.toLowerCase());
export const present = (parts) => parts.flat(Infinity).filter((part) => part || part === 0);

// `kind` is a tag and its classes, such as "p.note". Children that are null, false or empty are left out.
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...present(children));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

export const link = (text, href) => Object.assign(el("a", text), { href });
export const nodeLink = (name, caller) =>
  name && (caller.seesAll ? link(name, address("fleet", { node: name })) : name);
export const instanceLink = (name, id) => link(name || id, address("instance", { id }));
export const card = (title, ...parts) => el("section.card", title && el("h2", title), parts);
export const note = (text) => el("p.note", text);
export const figure = (text) => el("span.figure", text);

export function state(name) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(name));
  return el(tone ? `span.state.${tone}` : "span.state", name);
}

export function heat(share) {
  const at = Math.min(Math.max(share, 0), 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(at), RAMP.length - 2);
  return RAMP[low].map((value, i) => Math.round(value + (RAMP[low + 1][i] - value) * (at - low)));
}

export function bar(used, capacity, colour) {
  const share = capacity ? Math.min(used / capacity, 1) : Math.sign(used);
  const background = colour ?? rgb(heat(Math.max(share, 0.25)));
  return el("div.bar", styled(el("div"), { width: `${100 * share}%`, background }));
}

export function meter(label, used, capacity) {
  const figures = el(used > capacity ? "span.note.bad" : "span.note", `${number(used)} of ${number(capacity)}`);
  return el("div.meter", el("p", el("span", label), figures), bar(used, capacity));
}

// One for each resource class of a node, a device or a pool.
export function meters(provider, label = (name) => name) {
  return Object.entries(provider.capacity).map(([name, total]) => meter(label(name), provider.used[name] ?? 0, total));
}

export function tile(label, value, detail, gauge) {
  return el("div.card", note(label), el("strong", value), detail && note(detail), gauge);
}

// `columns` has a function of the row for each heading. A column that is empty in every row is left out.
// In a narrow window each row becomes a block, and each cell shows its heading from `data-label`.
export function table(rows, columns, ifEmpty) {
  if (!rows.length) return ifEmpty && note(ifEmpty);
  const filled = Object.entries(columns)
    .map(([heading, cell]) => [heading, rows.map((row) => el("td", cell(row)))])
    .filter(([, cells]) => cells.some((cell) => cell.hasChildNodes()));
  for (const [heading, cells] of filled) for (const cell of cells) cell.dataset.label = heading;
  const body = rows.map((_, at) =>
    el(
      "tr",
      filled.map(([, cells]) => cells[at]),
    ),
  );
  return el(
    "div.table",
    el(
      "table",
      el(
        "thead",
        el(
          "tr",
          filled.map(([heading]) => el("th", heading)),
        ),
      ),
      el("tbody", body),
    ),
  );
}

// A list of labelled values. Those that are empty are left out.
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => present([value]).length);
  return el(
    "dl",
    given.map(([label, value]) => [el("dt", label), el("dd", value)]),
  );
}

// Links to the pages before and after `offset`. `total` may be unknown, and then `hasMore` says whether to go on.
export function pager(offset, { shown, total, hasMore = offset + shown < total, size = PAGE, key = "offset" }) {
  if (!offset && !hasMore) return null;
  const range = shown ? `${number(offset + 1)}–${number(offset + shown)}${total ? ` of ${number(total)}` : ""}` : "";
  const step = (text, to) => link(text, here({ [key]: Math.max(to, 0) }));
  return el(
    "p.pager",
    el("span.note", range),
    offset > 0 && step("Previous", offset - size),
    hasMore && step("Next", offset + size),
  );
}

// One page of `rows`, as `draw` shows it, and its pager.
export function paged(rows, offset, draw, { size = PAGE, key } = {}) {
  const page = rows.slice(offset, offset + size);
  return [draw(page), pager(offset, { shown: page.length, total: rows.length, size, key })];
}
