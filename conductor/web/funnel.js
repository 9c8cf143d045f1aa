// The funnel from all nodes down to the winner, or to the nearest misses. Forecasts and refusals share it.

import { el, nodeLink, number, sentence, styled, table } from "./parts.js";

export function verdictOf(why) {
  if (!why.nodes) return "There are no nodes: no agent has registered one.";
  if (why.placed) return `There is room for only ${why.placed} of those that were asked for together.`;
  if (why.never_fits) return "No node can ever fit it, even empty and in service.";
  if (why.gave_up)
    return "The search gave up: there are too many combinations of providers to try. A node may have room.";
  return "No node has room for it now.";
}

// `cause` is Nova's, where the refusal has nothing to do with room.
export function refusalParts(why, caller, cause) {
  return [el("p.verdict.bad", cause && why.nodes ? sentence(cause) : verdictOf(why)), missParts(why, caller)];
}

export function missParts(why, caller) {
  const columns = { Nearest: (miss) => nodeLink(miss.node_name, caller), "Why not": (miss) => miss.reason };
  return why.nodes ? [funnel(why, false), table(why.nearest, columns)] : [];
}

// Each band is as wide as the nodes that came to the rule; its solid part is those that passed.
export function funnel({ nodes, steps }, won) {
  let before = nodes;
  const row = ({ rule, left }, kind = "div.band") => {
    const passed = styled(el("div"), { width: `${(100 * left) / (before || 1)}%` });
    const came = styled(el("div", passed), { width: `${(100 * before) / nodes}%`, minWidth: before ? "4px" : 0 });
    const lost = before > left ? `−${number(before - left)}` : "";
    before = left;
    return [el("span.rule", rule), el(kind, came), el("span.lost", lost), el("span.count", number(left))];
  };
  const rows = [{ rule: "all nodes", left: nodes }, ...steps].map((step) => row(step));
  return el("div.funnel", rows, won && row({ rule: "weighing", left: 1 }, "div.band.winner"));
}
