// The heat map: a canvas for each zone and a square for each node. The pointer and the keys are resolved by arithmetic.

import { address } from "./address.js";
import { byName, counted, el, heat, note, number, percent, rgb, styled, sum } from "./parts.js";

const COLOURS = { down: [229, 72, 77], disabled: [139, 123, 184], absent: [34, 42, 54], marked: [255, 122, 200] };
const SHADES = Array.from({ length: 101 }, (_, share) => heat(share / 100));
const UNMARKED_ALPHA = 110;
const TARGET_HEIGHT_PX = 260;
const PITCH_PX = { least: 6, most: 30 };
const TIP_PX = { width: 260, gap: 6 };

// `marked` says what a marked square means, on a map that has marks.
export function legend({ marked, hasStates = true } = {}) {
  const swatch = (kind, background) => styled(el(kind), { background });
  const entry = (colour, text) => el("span", swatch("span.swatch", rgb(colour)), text);
  return el(
    "p.legend.note",
    marked && entry(COLOURS.marked, marked),
    el("span", "0%", swatch("span.swatch.ramp", `linear-gradient(90deg, ${SHADES.map(rgb)})`), "100% used"),
    hasStates && [entry(COLOURS.disabled, "disabled"), entry(COLOURS.down, "down or fenced")],
    entry(COLOURS.absent, "has none"),
  );
}

// The share of its fullest resource that a node uses, or -1 if it has none of `loads`.
export function fullest(loads, node) {
  let share = -1;
  for (const { used, capacity } of loads) if (capacity[node]) share = Math.max(share, used[node] / capacity[node]);
  return share;
}

export class HeatMap {
  #zonesPart = el("div");
  #ring = Object.assign(el("div.ring"), { hidden: true });
  #cursorRing = Object.assign(el("div.ring.cursor"), { hidden: true });
  #tip = Object.assign(el("div.tip"), { hidden: true, ariaLive: "polite" });
  element = Object.assign(el("div.map", this.#zonesPart, this.#ring, this.#cursorRing, this.#tip), {
    tabIndex: 0,
    role: "application",
    ariaLabel: "Map of nodes. The arrow keys move, and Enter opens a node.",
  });

  #fleet = null;
  #options = {};
  #zones = [];
  #order = []; // the nodes as they are drawn
  #grids = []; // of each zone: its canvas, its columns, and where in `#order` it starts and ends
  #pitch = 0;
  #width = 0;
  #cursor = 0; // the place in `#order` that the keys are at

  constructor(addressOf = (name) => address("fleet", { node: name })) {
    const open = (place) => place !== undefined && (location.hash = addressOf(this.#fleet.names[this.#order[place]]));
    new ResizeObserver(
      () => this.element.clientWidth !== this.#width && requestAnimationFrame(() => this.#draw()),
    ).observe(this.element);
    Object.assign(this.element, {
      onmousemove: (event) => this.#point(this.#placeAt(event)),
      onmouseleave: () => this.#point(),
      onclick: (event) => open(this.#placeAt(event)),
      onfocus: () => this.element.matches(":focus-visible") && this.#moveCursor(this.#cursor),
      onblur: () => this.#point(),
      onkeydown: (event) => {
        const place =
          event.altKey || event.ctrlKey || event.metaKey || !this.#grids.length
            ? undefined
            : this.#placeAfter(event.key);
        if (place === undefined) return;
        event.preventDefault();
        if (event.key === "Enter") open(place);
        else this.#moveCursor(place);
      },
    });
  }

  // `resource` is a class, or by default each node's fullest. `marks` has a text for each node that is to stand out.
  show(fleet, { resource, selected, marks } = {}) {
    const looksSame = fleet === this.#fleet && resource === this.#options.resource && marks === this.#options.marks;
    // Sorting is the dearest step, and nodes seldom come or go.
    if (!same(fleet.names, this.#fleet?.names) || !same(fleet.zones, this.#fleet?.zones)) {
      this.#zones = zonesOf(fleet);
      this.#order = this.#zones.flatMap(([, nodes]) => nodes);
    }
    const isNewChoice = selected !== this.#options.selected;
    [this.#fleet, this.#options] = [fleet, { resource, selected, marks }];
    if (isNewChoice) this.#cursor = Math.max(this.#selectedPlace, 0);
    if (looksSame) this.#surround(this.#ring, this.#selectedPlace);
    else this.#draw();
    return this.element;
  }

  // The nodes in the order in which they are drawn: by zone, then by name.
  get order() {
    return this.#order;
  }

  get #selectedPlace() {
    return this.#order.indexOf(this.#fleet.names.indexOf(this.#options.selected));
  }

  #draw() {
    const width = (this.#width = this.element.clientWidth);
    if (!this.#fleet || !width) return;
    const ideal = Math.floor(Math.sqrt((width * TARGET_HEIGHT_PX) / this.#fleet.names.length));
    this.#pitch = Math.min(Math.max(ideal, PITCH_PX.least), PITCH_PX.most);
    const columns = Math.max(1, Math.floor(width / this.#pitch));
    let end = 0;
    this.#grids = this.#zones.map(([, nodes]) => ({
      canvas: this.#paint(nodes, columns),
      columns,
      start: end,
      end: (end += nodes.length),
    }));
    const parts = this.#zones.flatMap(([zone, nodes], at) => [
      el("h3", zone ?? "Default zone", " ", el("span.note", this.#summary(nodes))),
      this.#grids[at].canvas,
    ]);
    this.#zonesPart.replaceChildren(...(parts.length ? parts : [note("There are no nodes.")]));
    this.#surround(this.#ring, this.#selectedPlace);
  }

  #summary(nodes) {
    const load = this.#fleet.resources[this.#options.resource];
    const total = (values) => sum(nodes.map((node) => values[node]));
    const use = load && total(load.capacity) ? ` · ${percent(total(load.used), total(load.capacity))} used` : "";
    return counted(nodes.length, "node") + use;
  }

  // A pixel for each node, enlarged and then cut apart, is much quicker than a rectangle for each.
  #paint(nodes, columns) {
    const [{ names, states, resources }, { resource, marks }, pitch] = [this.#fleet, this.#options, this.#pitch];
    const rows = Math.ceil(nodes.length / columns);
    const [width, height, gap] = [columns * pitch, rows * pitch, Math.ceil(pitch / 10)];
    const loads = resource ? [resources[resource]] : Object.values(resources);
    const pixels = new ImageData(columns, rows);
    nodes.forEach((node, place) => {
      const isMarked = marks?.has(names[node]);
      pixels.data.set(isMarked ? COLOURS.marked : colourOf(states?.[node] ?? "up", fullest(loads, node)), 4 * place);
      pixels.data[4 * place + 3] = marks?.size && !isMarked ? UNMARKED_ALPHA : 255;
    });
    const small = new OffscreenCanvas(columns, rows);
    small.getContext("2d").putImageData(pixels, 0, 0);
    const canvas = styled(el("canvas"), { width: `${width}px`, height: `${height}px` });
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(small, 0, 0, width, height);
    for (let x = pitch - gap; x < width; x += pitch) pen.clearRect(x, 0, gap, height);
    for (let y = pitch - gap; y < height; y += pitch) pen.clearRect(0, y, width, gap);
    return canvas;
  }

  #placeAt({ target, offsetX, offsetY }) {
    const grid = this.#grids.find(({ canvas }) => canvas === target);
    const place =
      grid && grid.start + Math.floor(offsetY / this.#pitch) * grid.columns + Math.floor(offsetX / this.#pitch);
    return place >= grid?.start && place < grid.end ? place : undefined;
  }

  // Up and down keep the column within a zone, and pass to the nearest end of the next.
  #placeAfter(key) {
    const at = Math.min(this.#cursor, this.#order.length - 1);
    const { start, end, columns } = this.#gridOf(at);
    const up = Math.max(at - columns, start - 1);
    const down = Math.min(at + columns, end);
    const places = {
      Enter: at,
      ArrowLeft: at - 1,
      ArrowRight: at + 1,
      ArrowUp: up,
      ArrowDown: down,
      Home: 0,
      End: Infinity,
    };
    return Object.hasOwn(places, key) ? Math.min(Math.max(places[key], 0), this.#order.length - 1) : undefined;
  }

  #gridOf(place) {
    return this.#grids.find(({ start, end }) => start <= place && place < end);
  }

  #moveCursor(place) {
    this.#point((this.#cursor = place));
    this.#cursorRing.scrollIntoView({ block: "nearest" });
  }

  // A ring lies over the canvas, so that a choice repaints no square. Returns whether the place is on the map.
  #surround(ring, place) {
    const grid = this.#gridOf(place);
    ring.hidden = !grid;
    if (!grid) return false;
    const [pitch, within] = [this.#pitch, place - grid.start];
    const [left, top] = [
      (within % grid.columns) * pitch,
      grid.canvas.offsetTop + Math.floor(within / grid.columns) * pitch,
    ];
    const side = `${pitch - Math.ceil(pitch / 10)}px`;
    styled(ring, { left: `${left}px`, top: `${top}px`, width: side, height: side });
    return true;
  }

  #point(place) {
    this.#tip.hidden = !this.#surround(this.#cursorRing, place);
    if (this.#tip.hidden) return;
    const [{ names, states, resources }, node] = [this.#fleet, this.#order[place]];
    const lines = Object.entries(resources)
      .filter(([, load]) => load.capacity[node])
      .map(([name, load]) => note(`${name} ${number(load.used[node])} of ${number(load.capacity[node])}`));
    const mark = this.#options.marks?.get(names[node]);
    this.#tip.replaceChildren(
      el("p", el("strong", names[node]), states && ` ${states[node]}`),
      el("p", mark),
      ...lines,
    );
    const [left, top] = [parseInt(this.#cursorRing.style.left), parseInt(this.#cursorRing.style.top)];
    const inView = Math.max(0, Math.min(left, this.#width - TIP_PX.width));
    styled(this.#tip, {
      left: `${inView}px`,
      top: `${top + this.#pitch + TIP_PX.gap}px`,
      maxWidth: `${TIP_PX.width}px`,
    });
  }
}

function same(values, others) {
  return values === others || (values.length === others?.length && values.every((value, at) => value === others[at]));
}

// Each zone with its nodes, both by name. The default zone comes last.
function zonesOf({ names, zones }) {
  const members = Map.groupBy(names.keys(), (node) => zones[node]);
  for (const nodes of members.values()) nodes.sort((a, b) => byName(names[a], names[b]));
  return [...members].sort(([a], [b]) => (a === null) - (b === null) || byName(a, b));
}

function colourOf(state, share) {
  if (state !== "up") return state === "disabled" ? COLOURS.disabled : COLOURS.down;
  return share < 0 ? COLOURS.absent : SHADES[Math.min(100, Math.round(100 * share))];
}
