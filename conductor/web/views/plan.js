// One plan: what it gains, its nodes before and after, and how far its moves have got.

import { position } from "../address.js";
import { mistake } from "../api.js";
import { field, Filters } from "../forms.js";
import { HeatMap, legend } from "../heatmap.js";
import { Panel } from "../panel.js";
import {
  amounts,
  bar,
  card,
  counted,
  el,
  facts,
  figure,
  instanceLink,
  nodeLink,
  number,
  paged,
  sentence,
  state,
  sum,
  table,
  time,
} from "../parts.js";
import { progressOf } from "./plans.js";

const ENDED = ["done", "skipped", "failed"];

export function planView({ api, caller }) {
  const [summary, before, after, moves] = Array.from({ length: 4 }, () => new Panel());
  const maps = { before: new HeatMap(), after: new HeatMap() };
  const filters = new Filters([field("state", "State", { choices: ["pending", "moving", ...ENDED] })]);
  let last = null;

  // A large plan has megabytes of moves, so they are read again only when its progress has changed.
  async function read(id = "") {
    if (!/^[\w-]+$/.test(id)) throw mistake("the address names no plan");
    const plan = await api.get(`plans/${id}`, { moves: "false" });
    const key = `${plan.id} ${progressOf(plan)}`;
    if (key !== last?.key) {
      const whole = await api.get(`plans/${plan.id}`);
      last = { key, moves: whole.moves, before: fleetOf(whole.nodes, "before"), after: fleetOf(whole.nodes, "after") };
    }
    return { ...plan, ...last };
  }

  function sideParts(plan, side) {
    const picture = plan.moves.length
      ? [maps[side].show(plan[side]), legend({ hasStates: false })]
      : el("p.note", "No node changes.");
    return [gainPart(plan, side), picture];
  }

  function show(params) {
    const ask = () => read(params.id);
    const drawMoves = (plan) => {
      const chosen = plan.moves.filter((move) => !params.state || move.state === params.state);
      return paged(chosen, position(params.offset), (page) => moveTable(page, plan, caller));
    };
    filters.show(params);
    return Promise.all([
      summary.show(params.id, ask, summaryParts),
      before.show(params.id, ask, (plan) => sideParts(plan, "before")),
      after.show(params.id, ask, (plan) => sideParts(plan, "after")),
      moves.show([params.id, params.state], ask, drawMoves),
    ]);
  }

  const sides = el("div.halves", card("Before", before.element), card("After, as planned", after.element));
  return { parts: [card(null, summary.element), sides, card("Moves", filters.element, moves.element)], show };
}

// The nodes that the plan touches, in the form of the fleet's map, without their states.
function fleetOf(nodes, side) {
  const classes = [...new Set(nodes.flatMap((node) => Object.keys(node.capacity)))];
  const load = (name) => ({
    capacity: nodes.map((node) => node.capacity[name] ?? 0),
    used: nodes.map((node) => node[side][name] ?? 0),
  });
  return {
    names: nodes.map((node) => node.name),
    zones: nodes.map((node) => node.zone),
    resources: Object.fromEntries(classes.map((name) => [name, load(name)])),
  };
}

function gainPart(plan, side) {
  const gains = {
    room: () => `${number(plan[`fits_${side}`])} fit`,
    balance: () => `The nodes differ by ${Math.round(plan[`spread_${side}`])} points`,
    consolidate: () => `${counted(plan.emptied.length, "node")} ${side === "before" ? "to empty" : "emptied"}`,
  };
  return el("p.verdict", gains[plan.goal]());
}

function summaryParts(plan) {
  const [ended, total] = [sum(ENDED.map((name) => plan.progress[name] ?? 0)), plan.moves.length];
  const toApply = plan.nova ? `roost plan show ${plan.id}` : `roost plan apply ${plan.id}`;
  return [
    el("div.heading", el("h2", `A plan: ${plan.goal}`), state(plan.state)),
    el("p.reason", sentence(plan.summary)),
    facts({
      "Room for": plan.room_for && amounts(plan.room_for),
      Progress: total > 0 &&
        !plan.nova && [
          `${number(ended)} of ${counted(total, "move")} ended: ${progressOf(plan)}`,
          bar(ended, total, "var(--good)"),
        ],
      "To make them": total > 0 && plan.state === "proposed" && el("code", toApply),
      "Room held until": time(plan.held_until),
      Created: time(plan.created_at),
      By: plan.user,
      Id: plan.id,
    }),
  ];
}

function moveTable(moves, plan, caller) {
  return table(
    moves,
    {
      Instance: (move) => (plan.nova ? move.instance : instanceLink(move.instance, move.instance_id)),
      From: (move) => nodeLink(move.from, caller),
      To: (move) => nodeLink(move.to, caller),
      Operation: (move) => move.operation,
      Gain: (move) => figure(move.gain.toFixed(2)),
      State: (move) => !plan.nova && state(move.state),
      Why: (move) => move.reason ?? move.purpose,
    },
    "No move matches.",
  );
}
