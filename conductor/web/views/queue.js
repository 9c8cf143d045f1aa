// The requests that wait. Auditors also see the room that is held, on the map.

import { address, here, position } from "../address.js";
import { HeatMap, legend } from "../heatmap.js";
import { Panel } from "../panel.js";
import {
  amounts,
  andMore,
  byName,
  card,
  counted,
  el,
  figure,
  instanceLink,
  link,
  nodeLink,
  note,
  number,
  PAGE,
  paged,
  table,
  time,
} from "../parts.js";

const NAMED = 3;

export const placeOf = (place) =>
  `number ${number(place.position)} in the queue; waits for ${place.waits_for}: ${place.detail}`;

export function queueView({ api, caller }) {
  const [line, held, map] = [new Panel(), new Panel(), new HeatMap()];

  async function readHolds() {
    const holds = await api.get("holds");
    return { holds, fleet: holds.length ? await api.get("fleet") : null };
  }

  function show(params) {
    const marker = position(params.after);
    const drawHolds = ({ holds, fleet }) =>
      fleet
        ? [
            el(
              "div",
              paged(holds, position(params.offset), (page) => holdTable(page, caller)),
            ),
            map.show(fleet, { marks: marksOf(holds) }),
            legend({ marked: "room is held" }),
          ]
        : note("No room is held.");
    return Promise.all([
      line.show(
        marker,
        () => api.get("queue", { marker, limit: PAGE + 1 }),
        (entries) => lineParts(entries, marker, caller),
      ),
      caller.seesAll && held.show(null, readHolds, drawHolds),
    ]);
  }

  const title = caller.seesAll ? "The queue" : `The requests of ${caller.project} in the queue`;
  const holds = caller.seesAll ? [Object.assign(card("Room that is held", held.element), { id: "holds" })] : [];
  return { parts: [card(title, line.element), ...holds], show };
}

function lineParts(entries, marker, caller) {
  const page = entries.slice(0, PAGE);
  return [
    table(
      page,
      {
        Place: (each) => figure(number(each.position)),
        Name: (each) => instanceLink(andMore(each.name || each.instance, each.count), each.instance),
        Project: (each) => caller.seesAll && each.project,
        Priority: (each) => each.priority !== 0 && figure(number(each.priority)),
        "Each takes": (each) => amounts(each.resources),
        Since: (each) => time(each.since),
        "Expected start": (each) => time(each.expected_start),
        "Waits for": (each) => `${each.waits_for}: ${each.detail}`,
      },
      "Nothing waits.",
    ),
    el(
      "p.pager",
      marker > 0 && link("First", here({ after: 0 })),
      entries.length > PAGE && link("Next", here({ after: page.at(-1).position })),
    ),
  ];
}

const holderOf = (hold) => (hold.held_for === "plan" ? `the plan ${hold.id}` : hold.name || hold.instance);
const whatOf = (held) => amounts(held) || "the whole node";

function marksOf(holds) {
  return new Map(
    holds.flatMap((hold) =>
      Object.entries(hold.nodes).map(([name, held]) => [name, `${whatOf(held)} for ${holderOf(hold)}`]),
    ),
  );
}

function holdTable(holds, caller) {
  const where = ({ nodes, pools }) => {
    const names = Object.keys(nodes).sort(byName);
    return [
      names.slice(0, NAMED).map((name) => el("div", nodeLink(name, caller), `: ${whatOf(nodes[name])}`)),
      names.length > NAMED && el("div", `and ${counted(names.length - NAMED, "more node")}`),
      Object.entries(pools).map(([name, held]) => el("div", `${name}: ${amounts(held)}`)),
    ];
  };
  return table(holds, {
    For: (hold) => [
      hold.instance ? instanceLink(hold.name, hold.instance) : link(holderOf(hold), address("plan", { id: hold.id })),
      hold.held_for === "preemption" && ", which evicts",
    ],
    Project: (hold) => hold.project,
    Where: where,
    Until: (hold) => time(hold.until),
  });
}
