// One node: its amounts, its cells with their pins, its devices and its claims.

import { amounts, counted, el, meter, meters, table } from "./parts.js";

const TONES = { up: "good", disabled: "warm" };

// `names` has instances' names by id.
export function nodeParts(node, names, onClose) {
  const claims = node.claims.map((view) => view.claim);
  const nameOf = (claim) => names.get(claim.instance) ?? claim.instance;
  const facts = { zone: node.zone, driver: node.driver, aggregates: node.aggregates, pools: node.pools, traits: node.traits };
  const told = Object.entries(facts).filter(([, value]) => value?.length);
  const section = (title, rows, body) => (rows.length ? [el("h3", title), body] : []);
  const devices = node.devices.flatMap((device) => meters(device, (name) => `${device.name} ${name}`));
  const rows = node.claims.map(({ claim, state, power }) => [
    nameOf(claim),
    node.agent ? `${state}, ${power}` : state,
    Object.values(claim.allocations).map(amounts).join(", "),
    pinsOf(claim).join(" "),
    [claim.pool, ...Object.values(claim.devices ?? {})].filter(Boolean).join(", "),
  ]);
  return [
    el(
      "div.heading",
      el("h2", node.name),
      el(`span.${TONES[node.state] ?? "bad"}`, node.reason || node.state),
      Object.assign(el("button.quiet", "Close"), { onclick: onClose }),
    ),
    el("p.note", told.map(([what, value]) => `${what}: ${[value].flat().join(", ")}`).join(" · ")),
    el("div.meters", meters(node)),
    el("div.cells", (node.facts.cells ?? []).map((cell) => cellPart(cell, claims, nameOf))),
    ...section("Devices", devices, el("div.meters", devices)),
    ...section(counted(rows.length, "claim"), rows, table(["Instance", "State", "Resources", "Pins", "Pool, devices"], rows)),
  ];
}

function pinsOf(claim) {
  return (claim.cells ?? []).flatMap((cell) => Object.values(cell.pins ?? {})).sort((a, b) => a - b);
}

function cellPart(cell, claims, nameOf) {
  const roles = new Map();
  const mark = (cpus, kind, title) => cpus?.forEach((cpu) => roles.set(cpu, { kind, title }));
  mark(cell.shared_cpus, "shared", "shared");
  mark(cell.dedicated_cpus, "free", "dedicated, and free");
  const memory = new Map(); // by instance, since the claims of one overlap
  for (const claim of claims) {
    mark(claim.emulator_cpus?.filter((cpu) => roles.has(cpu)), "kept", `the emulator of ${nameOf(claim)}`);
    for (const part of (claim.cells ?? []).filter((each) => each.cell === cell.id)) {
      mark(Object.values(part.pins ?? {}), "pinned", `pinned to ${nameOf(claim)}`);
      mark(part.idle_cpus, "kept", `kept empty for ${nameOf(claim)}`);
      memory.set(claim.instance, Math.max(memory.get(claim.instance) ?? 0, part.memory_mb));
    }
  }
  const inCores = new Set((cell.cores ?? []).flat());
  const cores = [...(cell.cores ?? []), ...[...roles.keys()].filter((cpu) => !inCores.has(cpu)).map((cpu) => [cpu])];
  const chip = (cpu) => Object.assign(el(`span.cpu.${roles.get(cpu).kind}`, cpu), { title: roles.get(cpu).title });
  const tally = ["pinned", "free", "shared"]
    .map((kind) => [[...roles.values()].filter((role) => role.kind === kind).length, kind])
    .filter(([count]) => count)
    .map((pair) => pair.join(" "));
  const pages = Object.entries(cell.huge_pages ?? {}).map(([size, count]) => `${counted(count, "page")} of ${size} KiB`);
  return el(
    "div",
    el("h3", `Cell ${cell.id}`, el("span.note", [...tally, ...pages].join(" · "))),
    el("div.cores", cores.map((core) => el("div.core", core.filter((cpu) => roles.has(cpu)).map(chip)))),
    meter("MiB bound to the cell", [...memory.values()].reduce((a, b) => a + b, 0), cell.memory_mb),
  );
}
