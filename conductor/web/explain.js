// The explain form, and the funnel that forecasts and refusals share.

import { amounts, el, number, styled, table } from "./parts.js";

// A flavor stands for the amounts.
export function placingOf(form) {
  const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  const classes = fields.flavor ? [] : ["VCPU", "MEMORY_MB", "DISK_GB"].filter((name) => fields[name]);
  const lines = fields.properties.split("\n").filter((line) => line.trim());
  return {
    resources: Object.fromEntries(classes.map((name) => [name, Number(fields[name])])),
    extra_specs: Object.fromEntries(lines.map(property)),
    flavor: fields.flavor || null,
    zone: fields.zone || null,
    group: fields.group || null,
    project: fields.project || null,
  };
}

function property(line) {
  const at = line.indexOf("=");
  if (at < 1) throw new Error(`a property is KEY=VALUE, not ${line}`);
  return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
}

export function forecastParts(forecast) {
  return [...serverParts(forecast.server), ...outcomeParts(forecast)];
}

function serverParts(server) {
  if (!server) return [];
  const facts = `${server.name}, a ${server.flavor}, is ${server.state}${server.host ? ` on ${server.host}` : ""}.`;
  const fault = server.fault ? ` Its last fault: ${server.fault}` : "";
  return [el("p.note", facts + fault), el("p.note", `If it were to ${server.question} now:`)];
}

function outcomeParts(forecast) {
  const why = forecast.refusal;
  if (why) return [el("p.verdict.bad", forecast.cause ?? verdictOf(why)), ...refusalParts(why)];
  const parts = [el("p.verdict.good", forecast.summary.replace(/^i/, "I")), funnel(forecast, true)];
  if (!forecast.best.length) return parts;
  const weighers = Object.keys(forecast.best[0].shares);
  const rows = forecast.best.map((each) => [
    each.node_name,
    ...[each.weight, ...weighers.map((name) => each.shares[name])].map((weight) => weight.toFixed(2)),
  ]);
  const gives = Object.entries(forecast.best[0].allocations).map(([name, map]) => `${amounts(map)} from ${name}`);
  const headings = ["Best nodes", "Weight", ...weighers.map((name) => name.replace(/Weigher$/, ""))];
  return [...parts, el("p.note", gives.join("; ")), table(headings, rows)];
}

export function verdictOf(why) {
  if (!why.nodes) return "There are no nodes";
  if (why.gave_up) return "The search gave up";
  if (why.placed) return `Room for only ${number(why.placed)}`;
  return why.never_fits ? "It can never fit" : "No room now";
}

export function refusalParts(why) {
  const misses = why.nearest.map((miss) => [miss.node_name, miss.reason]);
  return why.nodes ? [funnel(why, false), ...(misses.length ? [table(["Nearest", "Why not"], misses)] : [])] : [];
}

// Each band is as wide as the nodes that came to the rule; its solid part is those that passed.
function funnel({ nodes, steps }, won) {
  let before = nodes;
  const row = ({ rule, left }, kind = "div.band") => {
    const passed = styled(el("div"), { width: `${(100 * left) / (before || 1)}%` });
    const came = styled(el("div", passed), { width: `${(100 * before) / nodes}%`, minWidth: before ? "4px" : 0 });
    const lost = before > left ? `−${number(before - left)}` : "";
    before = left;
    return [el("span.rule", rule), el(kind, came), el("span.lost", lost), el("span.count", number(left))];
  };
  const rows = [{ rule: "all nodes", left: nodes }, ...steps].flatMap((step) => row(step));
  return el("div.funnel", rows, won ? row({ rule: "weighing", left: 1 }, "div.band.winner") : []);
}
