// The heat map: a canvas for each zone and a square for each node. The pointer is resolved by arithmetic.

import { $, byName, counted, el, heat, number, percent, rgb, styled } from "./parts.js";

const COLOURS = { down: [229, 72, 77], disabled: [139, 123, 184], absent: [34, 42, 54] };
const SHADES = Array.from({ length: 101 }, (_, share) => heat(share / 100));
const TARGET_HEIGHT_PX = 260;
const PITCH_PX = { least: 6, most: 30 };
const TIP_PX = { width: 320, gap: 14 };

export class HeatMap {
  #fleet = null;
  #zones = [];
  #resource = null; // null is each node's fullest
  #selected = null;
  #grids = []; // of each zone as drawn: its nodes, its canvas, and the square at each place
  #ring = el("div.ring");
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    let width = 0;
    new ResizeObserver(() => {
      if (width !== (width = $("zones").clientWidth)) requestAnimationFrame(() => this.#draw());
    }).observe($("zones"));
    addEventListener("scroll", () => this.#tip());
    const swatch = (kind, background) => styled(el(kind), { background });
    $("legend").append(
      ...["0%", swatch("span.swatch.ramp", `linear-gradient(90deg, ${SHADES.map(rgb)})`), "100% used"],
      ...[swatch("span.swatch", rgb(COLOURS.disabled)), "disabled", swatch("span.swatch", rgb(COLOURS.down)), "down or fenced"],
      ...[swatch("span.swatch", rgb(COLOURS.absent)), "has none"],
    );
  }

  show(fleet) {
    // Sorting is the dearest step, and nodes seldom come or go.
    if (!same(fleet.names, this.#fleet?.names) || !same(fleet.zones, this.#fleet?.zones)) this.#zones = zonesOf(fleet);
    this.#fleet = fleet;
    if (!(this.#resource in fleet.resources)) this.#resource = null;
    this.#showTabs();
    this.#draw();
  }

  select(name) {
    this.#selected = name;
    this.#placeRing();
  }

  // The ring lies over the canvas, so that a choice repaints no square.
  #placeRing() {
    const node = this.#fleet?.names.indexOf(this.#selected);
    const grid = this.#grids.find(({ nodes }) => nodes.includes(node));
    this.#ring.hidden = !grid;
    if (!grid) return;
    const [x, y, side] = grid.square(grid.nodes.indexOf(node));
    styled(this.#ring, { left: `${x}px`, top: `${y}px`, width: `${side}px`, height: `${side}px` });
    grid.canvas.after(this.#ring);
  }

  #showTabs() {
    const names = [null, ...Object.keys(this.#fleet.resources)];
    // Made again only when they change, so that a refresh does not take the focus away.
    if ($("resources").dataset.names !== names.join()) {
      $("resources").dataset.names = names.join();
      const choose = (name) => () => {
        this.#resource = name;
        this.#showTabs();
        this.#draw();
      };
      const tab = (name) => Object.assign(el("button.quiet", name ?? "Fullest"), { onclick: choose(name) });
      $("resources").replaceChildren(...names.map(tab));
    }
    names.forEach((name, at) => $("resources").children[at].setAttribute("aria-pressed", name === this.#resource));
  }

  #draw() {
    const width = $("zones").clientWidth;
    if (!this.#fleet || !width) return;
    const ideal = Math.floor(Math.sqrt((width * TARGET_HEIGHT_PX) / this.#fleet.names.length));
    const pitch = Math.min(Math.max(ideal, PITCH_PX.least), PITCH_PX.most);
    this.#grids = this.#zones.map(([, nodes]) => this.#grid(nodes, width, pitch));
    const parts = this.#zones.flatMap(([zone, nodes], at) => [
      el("h3", zone ?? "Default zone", el("span.note", this.#summary(nodes))),
      el("div.grid", this.#grids[at].canvas),
    ]);
    $("zones").replaceChildren(...(parts.length ? parts : [el("p.note", "No agent has registered a node yet.")]));
    this.#placeRing();
  }

  #summary(nodes) {
    const load = this.#fleet.resources[this.#resource];
    const sum = (values) => nodes.reduce((total, node) => total + values[node], 0);
    const use = load && sum(load.capacity) ? ` · ${percent(sum(load.used), sum(load.capacity))} used` : "";
    return counted(nodes.length, "node") + use;
  }

  #grid(nodes, width, pitch) {
    const columns = Math.max(1, Math.floor(width / pitch));
    const rows = Math.ceil(nodes.length / columns);
    const height = rows * pitch;
    const side = pitch - Math.ceil(pitch / 10);
    const canvas = styled(el("canvas"), { height: `${height}px` });
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio, role: "img" });
    canvas.ariaLabel = this.#summary(nodes);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const square = (place) => [(place % columns) * pitch, Math.floor(place / columns) * pitch, side, side];
    const loads = this.#resource ? [this.#fleet.resources[this.#resource]] : Object.values(this.#fleet.resources);
    // A pixel for each node, enlarged and then cut apart, is much quicker than a rectangle for each.
    const pixels = new ImageData(columns, rows);
    nodes.forEach((node, place) => {
      pixels.data.set(colourOf(this.#fleet.states[node], loads, node), 4 * place);
      pixels.data[4 * place + 3] = 255;
    });
    const small = new OffscreenCanvas(columns, rows);
    small.getContext("2d").putImageData(pixels, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(small, 0, 0, columns * pitch, height);
    for (let x = side; x < width; x += pitch) pen.clearRect(x, 0, pitch - side, height);
    for (let y = side; y < height; y += pitch) pen.clearRect(0, y, width, pitch - side);

    const nodeAt = ({ offsetX, offsetY }) =>
      offsetX < columns * pitch ? nodes[Math.floor(offsetY / pitch) * columns + Math.floor(offsetX / pitch)] : undefined;
    canvas.onmousemove = (event) => this.#tip(nodeAt(event), event);
    canvas.onmouseleave = () => this.#tip();
    canvas.onclick = (event) => nodeAt(event) !== undefined && this.#onSelect(this.#fleet.names[nodeAt(event)]);
    return { nodes, canvas, square };
  }

  #tip(node, event) {
    $("tip").hidden = node === undefined;
    if (node === undefined) return;
    const lines = Object.entries(this.#fleet.resources)
      .filter(([, load]) => load.capacity[node])
      .map(([name, load]) => el("p.note", `${name} ${number(load.used[node])} of ${number(load.capacity[node])}`));
    $("tip").replaceChildren(el("strong", this.#fleet.names[node]), ` ${this.#fleet.states[node]}`, ...lines);
    const left = Math.min(event.clientX + TIP_PX.gap, innerWidth - TIP_PX.width);
    styled($("tip"), { left: `${left}px`, top: `${event.clientY + TIP_PX.gap}px` });
  }
}

function same(values, others) {
  return values.length === others?.length && values.every((value, at) => value === others[at]);
}

// Each zone with its nodes, both by name. The default zone comes last.
function zonesOf({ names, zones }) {
  const members = new Map();
  zones.forEach((zone, node) => (members.get(zone) ?? members.set(zone, []).get(zone)).push(node));
  for (const nodes of members.values()) nodes.sort((a, b) => byName(names[a], names[b]));
  return [...members].sort(([a], [b]) => (a === null) - (b === null) || byName(a, b));
}

function colourOf(state, loads, node) {
  if (state !== "up") return state === "disabled" ? COLOURS.disabled : COLOURS.down;
  let fullest = -1;
  for (const { used, capacity } of loads) {
    if (capacity[node]) fullest = Math.max(fullest, used[node] / capacity[node]);
  }
  return fullest < 0 ? COLOURS.absent : SHADES[Math.min(100, Math.round(100 * fullest))];
}
