// The flags of `roost explain`, as the explain form has them: what each takes, and the request that they make.

import { mistake } from "./api.js";

// `more` is folded away. `needs` hides a field from those who could not use it.
export const FLAGS = {
  flavor: { label: "Flavor" },
  kind: { label: "Kind", choices: ["vm", "container", "baremetal"] },
  zone: { label: "Zone" },
  vcpus: { label: "vCPUs" },
  ram: { label: "RAM", hint: "MiB, or 4G" },
  disk: { label: "Disk", hint: "GiB, or 1T" },
  resource: { label: "GPUs and other resources, one to a line", hint: "PGPU=1", lines: true },
  property: { label: "Properties, one to a line", hint: "hw:cpu_policy=dedicated", lines: true },
  server: { label: "Or a Nova server's id", needs: "nova" },
  project: { label: "Project", needs: "auditor" },
  node: { label: "How this node fares", needs: "auditor" },
  group: { label: "Server group", more: true },
  image: { label: "Image", more: true },
  top: { label: "Best nodes to show", hint: "5", more: true, needs: "auditor" },
  priority: { label: "Priority", hint: "0", more: true },
  "time-limit": { label: "Time limit", hint: "90m or 4h", more: true },
  preemptible: { label: "Preemptible", type: "checkbox", more: true },
  nova: { label: "On Nova's hosts", type: "checkbox", more: true, needs: "nova" },
  "image-property": { label: "Image properties", hint: "hw_architecture=x86_64", lines: true, more: true },
  hint: { label: "Scheduler hints", hint: "KEY=VALUE", lines: true, more: true },
  publish: { label: "Published ports", hint: "8080:80", lines: true, more: true },
  "force-node": { label: "Only these nodes", lines: true, more: true, needs: "auditor" },
  "avoid-node": { label: "Not these nodes", lines: true, more: true, needs: "auditor" },
};
const WITH_SERVER = ["server", "flavor", "node", "top", "nova"];
const SECONDS = { d: 86400, h: 3600, m: 60, s: 1 };
const DURATION = /(\d{1,12}(?:\.\d{1,6})?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) */g;

export const givenFlags = (params) => Object.keys(FLAGS).filter((name) => params[name]);
const linesOf = (text = "") =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

// The command that asks the same, for a POSIX shell.
export function commandOf(params) {
  const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);
  const words = givenFlags(params).flatMap((name) =>
    FLAGS[name].type === "checkbox"
      ? `--${name}`
      : linesOf(params[name]).map((value) => `--${name}${value.startsWith("-") ? "=" : " "}${quoted(value)}`),
  );
  return ["roost explain", ...words].join(" ");
}

export function serverOf(params) {
  const other = givenFlags(params).find((name) => !WITH_SERVER.includes(name));
  if (other) throw mistake(`a server is asked about with its own request, so it takes a flavor, and not --${other}`);
  const digits = params.server.toLowerCase().replaceAll("-", "");
  if (!/^[0-9a-f]{32}$/.test(digits))
    throw mistake(`give the id that \`openstack server list\` shows, not '${params.server}'`);
  return digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export function placingOf(params) {
  const pairs = (name) => linesOf(params[name]).map((line) => pair(`--${name}`, line));
  const [resources, extraSpecs] = [resourcesOf(params, pairs("resource")), pairs("property")];
  if (!params.flavor && !resources.size && !extraSpecs.length)
    throw mistake("give a shape: a flavor, or amounts such as vCPUs and RAM");
  const hints = [...Map.groupBy(pairs("hint"), ([key]) => key)].map(([key, same]) => [
    key,
    same.map(([, value]) => value),
  ]);
  return {
    flavor: params.flavor || null,
    resources: Object.fromEntries(resources),
    extra_specs: Object.fromEntries(extraSpecs),
    kind: params.kind || null,
    image: params.image ?? "",
    image_properties: Object.fromEntries(pairs("image-property")),
    ports: linesOf(params.publish).map(port),
    group: params.group || null,
    zone: params.zone || null,
    hints: Object.fromEntries(hints),
    force: linesOf(params["force-node"]),
    avoid: linesOf(params["avoid-node"]),
    project: params.project || null,
    priority: params.priority ? whole("--priority", params.priority, /^[+-]?\d{1,15}$/) : 0,
    time_limit: params["time-limit"] ? duration(params["time-limit"]) : null,
    preemptible: Boolean(params.preemptible),
  };
}

function resourcesOf({ vcpus, ram, disk }, others) {
  const resources = new Map();
  if (vcpus) resources.set("VCPU", whole("--vcpus", vcpus));
  if (ram) resources.set("MEMORY_MB", size("--ram", ram, "M"));
  if (disk) resources.set("DISK_GB", size("--disk", disk, "G"));
  for (const [given, text] of others) {
    const [name, amount] = [given.toUpperCase(), whole(`--resource ${given}`, text)];
    if ((resources.get(name) ?? amount) !== amount)
      throw mistake(`${name} is given twice, as ${resources.get(name)} and as ${amount}`);
    resources.set(name, amount);
  }
  return resources;
}

function pair(flag, line) {
  const at = line.indexOf("=");
  if (at < 1) throw mistake(`${flag} takes KEY=VALUE, not '${line}'`);
  return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
}

function whole(flag, text, pattern = /^\d{1,15}$/) {
  if (!pattern.test(text))
    throw mistake(`${flag} must be a whole number${pattern.test("-1") ? "" : " of 0 or more"}, not '${text}'`);
  return Number(text);
}

function size(flag, text, unit) {
  const [, amount, given = unit] = text.toUpperCase().match(/^(\d{1,15}(?:\.\d{1,6})?)\s*(?:([KMGT])(?:I?B)?)?$/) ?? [];
  if (!amount) throw mistake(`${flag} must be a whole number of ${unit}iB, or a size such as 4G, not '${text}'`);
  const scaled = amount * 1024 ** ("KMGT".indexOf(given) - "KMGT".indexOf(unit));
  if (!Number.isInteger(scaled))
    throw mistake(`${flag} must come to a whole number of ${unit}iB, and '${text}' does not`);
  return scaled;
}

function duration(text) {
  const word = /^[\d.]+$/.test(text) ? `${text}s` : text.toLowerCase();
  if (word.replace(DURATION, ""))
    throw mistake(`--time-limit must be a length of time such as 90s, 30m, 4h or 1d12h, not '${text}'`);
  return [...word.matchAll(DURATION)].reduce((total, [, count, unit]) => total + count * SECONDS[unit[0]], 0);
}

function port(text) {
  const [, host, guest, protocol = "tcp"] = text.toLowerCase().match(/^(\d{1,5}):(\d{1,5})(?:\/(tcp|udp))?$/) ?? [];
  if (![host, guest].every((each) => each >= 1 && each <= 65535)) {
    throw mistake(`--publish takes HOST:GUEST or HOST:GUEST/udp, with ports 1 to 65535, not '${text}'`);
  }
  return { host: Number(host), guest: Number(guest), protocol };
}
