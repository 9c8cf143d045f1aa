// The pieces that the page is built from. Strings become text nodes, so no name is ever read as markup.

// From empty to full, ever lighter, so that it reads without telling hues apart.
const RAMP = [[31, 58, 86], [47, 143, 157], [140, 201, 138], [246, 196, 83], [255, 236, 190]];

export const $ = (id) => document.getElementById(id);
export const number = new Intl.NumberFormat("en").format;
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (used, capacity) => `${capacity ? Math.round((100 * used) / capacity) : 0}%`;
export const rgb = (colour) => `rgb(${colour})`;
export const amounts = (map) => Object.entries(map).map(([name, value]) => `${number(value)} ${name}`).join(", ");

// `kind` is a tag and its classes, such as "p.note".
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

export function heat(share) {
  const at = Math.min(Math.max(share, 0), 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(at), RAMP.length - 2);
  return RAMP[low].map((value, i) => Math.round(value + (RAMP[low + 1][i] - value) * (at - low)));
}

export function bar(used, capacity, colour) {
  const share = capacity ? Math.min(used / capacity, 1) : 0;
  const background = colour ?? rgb(heat(Math.max(share, 0.25)));
  return el("div.bar", styled(el("div"), { width: `${100 * share}%`, background }));
}

export function meter(label, used, capacity) {
  const figures = el("span.note", `${number(used)} of ${number(capacity)}`);
  return el("div.meter", el("p", el("span", label), figures), bar(used, capacity));
}

// One for each resource class of a node, a device or a pool.
export function meters(provider, label = (name) => name) {
  return Object.entries(provider.capacity).map(([name, total]) => meter(label(name), provider.used[name] ?? 0, total));
}

export function table(headings, rows) {
  const line = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("div.scroll", el("table", line("th", headings), rows.map((row) => line("td", row))));
}
