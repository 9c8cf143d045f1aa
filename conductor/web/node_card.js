// One node: its amounts, its cells with their pins and pages, its devices and its claims.

import { address, here } from "./address.js";
import { amounts, counted, el, facts, instanceLink, link, meter, meters, state, sum, table } from "./parts.js";

const MAX_LOOKUP = 1000;
const CPU_KINDS = {
  pinned: "pinned",
  emulator: "emulator threads",
  idle: "idle sibling of a pinned CPU",
  free: "dedicated, free",
  shared: "shared",
};

// The node, with the names of Nova's servers if it is one of Nova's hosts.
export async function readNode(api, name) {
  const node = await api.get("fleet/node", { name });
  const servers = node.driver === "nova" ? node.claims.slice(0, MAX_LOOKUP).map((view) => view.claim.instance) : [];
  const names = servers.length ? await api.post("nova/server-lookups", { servers }).catch(() => ({})) : {};
  const claims = node.claims.map((view) => ({ ...view, name: view.instance_name || names[view.claim.instance] }));
  return { ...node, claims };
}

export function nodeParts(node) {
  const devices = node.devices.flatMap((device) => meters(device, (name) => `${device.name} ${name}`));
  const cells = (node.facts.cells ?? []).map((cell) => cellPart(cell, node.claims));
  const kinds = Object.entries(CPU_KINDS).filter(([kind]) => cells.some((cell) => cell.querySelector(`.cpu.${kind}`)));
  return [
    el("div.heading", el("h2", node.name), state(node.state), link("Close", here({ node: null }))),
    facts({
      Why: node.state !== "disabled" && node.reason,
      Disabled:
        node.disabled === null ? node.state === "disabled" && node.reason : node.disabled || "no reason was given",
      "Failed builds": node.failed_builds > 0 && `${node.failed_builds} recently, so it is a last choice`,
      Zone: node.zone,
      Driver: node.driver,
      Aggregates: node.aggregates.join(", "),
      Pools: node.pools.join(", "),
      Traits: node.traits.join(", "),
    }),
    el("div.meters", meters(node)),
    el("div.cells", cells),
    el(
      "p.legend.note",
      kinds.map(([kind, text]) => el("span", el(`span.swatch.${kind}`), text)),
    ),
    devices.length > 0 && [el("h3", "Devices"), el("div.meters", devices)],
    el("h3", counted(node.claims.length, "claim")),
    table(node.claims, {
      Instance: (view) => ownerLink(node, view),
      State: (view) => (node.agent ? `${view.state}, ${view.power}` : view.state),
      Resources: ({ claim }) => Object.values(claim.allocations).map(amounts).join(", "),
      Pins: ({ claim }) =>
        (claim.cells ?? [])
          .flatMap((cell) => Object.values(cell.pins ?? {}))
          .sort((a, b) => a - b)
          .join(" "),
      "Pool, devices": ({ claim }) => [claim.pool, ...Object.values(claim.devices ?? {})].filter(Boolean).join(", "),
    }),
  ];
}

function ownerLink(node, { name, claim }) {
  if (!name) return claim.instance;
  return node.driver === "nova"
    ? link(name, address("explain", { server: claim.instance }))
    : instanceLink(name, claim.instance);
}

function cellPart(cell, views) {
  const roles = new Map();
  const mark = (cpus, kind, owner) => cpus?.forEach((cpu) => roles.set(cpu, { kind, owner }));
  mark(cell.shared_cpus, "shared");
  mark(cell.dedicated_cpus, "free");
  for (const { claim, name = claim.instance } of views) {
    mark(
      claim.emulator_cpus?.filter((cpu) => roles.has(cpu)),
      "emulator",
      name,
    );
    for (const part of partsIn(cell, claim)) {
      mark(Object.values(part.pins ?? {}), "pinned", name);
      mark(part.idle_cpus, "idle", name);
    }
  }
  const inCores = new Set((cell.cores ?? []).flat());
  const cores = [...(cell.cores ?? []), ...[...roles.keys()].filter((cpu) => !inCores.has(cpu)).map((cpu) => [cpu])];
  const chip = (cpu) => {
    const { kind, owner } = roles.get(cpu);
    return Object.assign(el(`span.cpu.${kind}`, cpu), { title: CPU_KINDS[kind] + (owner ? `: ${owner}` : "") });
  };
  const tally = [...Map.groupBy(roles.values(), ({ kind }) => kind)].map(([kind, cpus]) => `${cpus.length} ${kind}`);
  const pages = Object.entries(cell.huge_pages ?? {}).map(([size, count]) =>
    meter(`Pages of ${pageSize(size)}`, (boundMb(cell, views, Number(size)) * 1024) / size, count),
  );
  return el(
    "div",
    el("h3", `Cell ${cell.id} `, el("span.note", tally.sort().join(" · "))),
    el(
      "div.cores",
      cores.map((core) => el("div.core", core.filter((cpu) => roles.has(cpu)).map(chip))),
    ),
    el("div.meters", meter("MiB bound to the cell", boundMb(cell, views), cell.memory_mb), pages),
  );
}

const pageSize = (kb) => (kb % 2 ** 20 ? (kb % 1024 ? `${kb} KiB` : `${kb / 1024} MiB`) : `${kb / 2 ** 20} GiB`);
const partsIn = (cell, claim) => (claim.cells ?? []).filter((part) => part.cell === cell.id);

// In pages of one size, or of any. The claims of one instance overlap, so each instance counts by its largest.
function boundMb(cell, views, pageSizeKb) {
  const ofClaim = ({ claim }) =>
    sum(
      partsIn(cell, claim)
        .filter((part) => !pageSizeKb || part.page_size_kb === pageSizeKb)
        .map((part) => part.memory_mb),
    );
  return sum(
    [...Map.groupBy(views, ({ claim }) => claim.instance).values()].map((own) => Math.max(...own.map(ofClaim))),
  );
}
