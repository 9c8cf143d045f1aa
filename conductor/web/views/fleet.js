// The fleet: totals, the heat map, a list of nodes, one node's card, and the pools.

import { here, position } from "../address.js";
import { field, Filters } from "../forms.js";
import { fullest, HeatMap, legend } from "../heatmap.js";
import { nodeParts, readNode } from "../node_card.js";
import { Panel } from "../panel.js";
import {
  bar,
  byName,
  card,
  contains,
  counted,
  el,
  figure,
  link,
  meters,
  note,
  number,
  paged,
  percent,
  state,
  sum,
  table,
  tile,
} from "../parts.js";

const NODES_SHOWN = 12;
const POOLS_SHOWN = 10;

export function fleetView({ api }) {
  const [totals, tabs, picture, list, detail, pools] = Array.from({ length: 6 }, () => new Panel());
  const map = new HeatMap((name) => here({ node: name }));
  const choices = ["up", "disabled", "down", "fenced"];
  const filters = new Filters(
    [field("search", "Find a node", { type: "search" }), field("state", "State", { choices })],
    openOnly,
  );
  const nodeCard = Object.assign(card(null, detail.element), { id: "node", hidden: true });
  const fleet = () => api.get("fleet");
  let opened;
  totals.element.classList.add("tiles");
  tabs.element.classList.add("tabs");

  function matching({ names, states }, { search, state: wanted }) {
    return map.order.filter((node) => contains(names[node], search) && (!wanted || states[node] === wanted));
  }

  // Enter opens the node that has the very name, or the only one that matches.
  async function openOnly(params) {
    const { names, states } = (await fleet().catch(() => null)) ?? {};
    const found = names ? matching({ names, states }, params).map((node) => names[node]) : [];
    const name =
      found.length === 1 ? found[0] : found.find((each) => each.toLowerCase() === params.search.toLowerCase());
    if (name && filters.element.isConnected) location.hash = here({ node: name });
  }

  async function showNode(name) {
    const isNew = name !== opened;
    if (isNew && !name && nodeCard.contains(document.activeElement)) map.element.focus();
    [opened, nodeCard.hidden] = [name, !name];
    if (!name) return detail.say([]);
    const before = [document.activeElement, document.activeElement.value];
    await detail.show(name, () => readNode(api, name), nodeParts);
    const hasMovedOn = before[0] !== document.activeElement || before[1] !== document.activeElement.value;
    if (!isNew || name !== opened || hasMovedOn) return;
    detail.element.focus({ preventScroll: true });
    nodeCard.scrollIntoView({ block: "nearest" });
  }

  async function showMapAndList(params) {
    const resourceIn = ({ resources }) => (Object.hasOwn(resources, params.resource) ? params.resource : undefined);
    const drawMap = (answer) => map.show(answer, { resource: resourceIn(answer), selected: params.node });
    await Promise.all([
      tabs.show(null, fleet, (answer) => tabParts(answer, resourceIn(answer))),
      picture.show(null, fleet, drawMap),
      // The map is drawn first, and has put the nodes in order.
      list.show([params.search, params.state], fleet, (answer) => listParts(answer, matching(answer, params), params)),
    ]);
  }

  function show(params) {
    filters.show(params);
    return Promise.all([
      totals.show(null, fleet, totalParts),
      showMapAndList(params),
      showNode(params.node),
      pools.show(
        null,
        () => api.allPages("pools"),
        (answer) => poolParts(answer, params),
      ),
    ]);
  }

  const mapCard = card(null, el("div.heading", el("h2", "Fleet"), tabs.element), picture.element, legend());
  const side = [
    Object.assign(card("Nodes", filters.element, list.element), { id: "nodes" }),
    card("Pools", pools.element),
  ];
  return { parts: [totals.element, el("div.column", mapCard, nodeCard), el("div.column", side)], show };
}

function totalParts({ states, resources }) {
  const up = states.filter((each) => each === "up").length;
  const tiles = Object.entries(resources).map(([name, load]) => {
    const [used, capacity] = [sum(load.used), sum(load.capacity)];
    return tile(name, percent(used, capacity), `${number(used)} of ${number(capacity)}`, bar(used, capacity));
  });
  return [
    tile("Nodes", number(states.length), `${number(up)} in service`, bar(up, states.length, "var(--good)")),
    tiles,
  ];
}

function tabParts({ resources }, chosen) {
  const tab = (resource) =>
    Object.assign(link(resource ?? "Fullest", here({ resource })), { ariaCurrent: resource === chosen });
  return [undefined, ...Object.keys(resources)].map(tab);
}

function listParts({ names, zones, states, resources }, nodes, params) {
  const share = (node) => fullest(Object.values(resources), node);
  const columns = {
    Node: (node) => link(names[node], here({ node: names[node] })),
    Zone: (node) => zones[node],
    State: (node) => state(states[node]),
    Fullest: (node) => share(node) >= 0 && figure(percent(share(node), 1)),
  };
  return paged(nodes, position(params.offset), (page) => table(page, columns, "No node matches."), {
    size: NODES_SHOWN,
  });
}

function poolParts(pools, params) {
  const label = (pool) => (name) => [pool.name, el("span.note", ` ${name} · ${counted(pool.nodes, "node")}`)];
  const draw = (page) =>
    page.length
      ? el(
          "div.meters.pools",
          page.map((pool) => meters(pool, label(pool))),
        )
      : note("None.");
  return paged(
    pools.sort((a, b) => byName(a.name, b.name)),
    position(params.pools),
    draw,
    { size: POOLS_SHOWN, key: "pools" },
  );
}
