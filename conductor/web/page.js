// Signs in, keeps the page fresh, and joins its parts. It only reads.

import { allPages, call, token } from "./api.js";
import { forecastParts, placingOf, refusalParts, verdictOf } from "./explain.js";
import { HeatMap } from "./heatmap.js";
import { nodeParts } from "./node.js";
import { $, amounts, bar, byName, counted, el, meters, number, percent } from "./parts.js";

const REFRESH_MS = 10_000;
const LOOKUP = 1000;

const map = new HeatMap(openNode);
const shown = new WeakMap();
let opened = null;
let asked = 0;

// Leaves a part alone while its data stays the same, so that its scrolling and selected text survive a refresh.
function render(element, data, parts) {
  const text = JSON.stringify(data);
  if (shown.get(element) !== text) element.replaceChildren(...parts());
  shown.set(element, text);
}

function say(text, tone = "note") {
  Object.assign($("status"), { textContent: text, className: tone });
}

function showSignIn(message) {
  token.forget();
  $("main").hidden = $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  $("token").focus();
  say(message, "bad");
}

function showMain(isAdmin) {
  $("main").classList.toggle("member", !isAdmin);
  $("main").hidden = $("sign-out").hidden = false;
  $("sign-in").hidden = true;
}

async function refresh() {
  try {
    $("explain").querySelector(".nova").hidden = !(await call("nova")).serves_nova;
    const [fleet, pools, refusals] = await Promise.all([call("fleet"), allPages("pools"), call("refusals")]);
    showMain(true);
    showTotals(fleet);
    map.show(fleet);
    showPools(pools);
    showRefusals(refusals);
    await showNode();
    say(`Updated ${new Date().toLocaleTimeString()}`);
  } catch (error) {
    if (error.status === 401) return showSignIn(error.message);
    showMain(error.status !== 403);
    if (error.status === 403) say("Only an admin's token shows the fleet.");
    else say(`Not up to date: ${error.message}`, "bad");
  }
}

async function keepFresh() {
  if (token.get() && !document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function showTotals({ states, resources }) {
  const tile = (label, figure, note, gauge) => el("div.card", el("p.note", label), el("strong", figure), el("p.note", note), gauge);
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const up = states.filter((state) => state === "up").length;
  const tiles = Object.entries(resources).map(([name, load]) => {
    const [used, capacity] = [sum(load.used), sum(load.capacity)];
    return tile(name, percent(used, capacity), `${number(used)} of ${number(capacity)}`, bar(used, capacity));
  });
  const nodes = tile("Nodes", number(states.length), `${number(up)} in service`, bar(up, states.length, "var(--good)"));
  $("totals").replaceChildren(nodes, ...tiles);
}

function showPools(pools) {
  pools.sort((a, b) => byName(a.name, b.name));
  const label = (pool) => (name) => [pool.name, el("span.note", ` ${name} · ${counted(pool.nodes, "node")}`)];
  render($("pools"), pools, () => [
    pools.length ? el("div.meters.scroll", pools.flatMap((pool) => meters(pool, label(pool)))) : el("p.note", "None."),
  ]);
}

function showRefusals(refusals) {
  const open = new Set([...$("refusals").querySelectorAll("details[open]")].map((each) => each.dataset.key));
  const entry = ({ at, request_id, project, count, resources, explanation }) => {
    const when = new Date(at * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
    const what = `${count > 1 ? `${count} × ` : ""}${amounts(resources)}`;
    const details = el(
      "details",
      el("summary", el(explanation.never_fits ? "span.bad" : "span.warm", verdictOf(explanation)), el("span.note", what)),
      el("p.note", [when, project, request_id].filter(Boolean).join(" · ")),
      refusalParts(explanation),
    );
    details.dataset.key = `${at} ${request_id}`;
    details.open = open.has(details.dataset.key);
    return details;
  };
  render($("refusals"), refusals, () => (refusals.length ? refusals.map(entry) : [el("p.note", "None.")]));
}

async function openNode(name) {
  opened = name || null;
  map.select(opened);
  await showNode();
  $("node").scrollIntoView({ block: "nearest" });
}

async function showNode() {
  const name = opened;
  let data, parts;
  try {
    const node = name && (await call(`nodes/${encodeURIComponent(name)}`));
    const instances = node ? node.claims.slice(0, LOOKUP).map((view) => view.claim.instance) : [];
    const names = instances.length ? await namesOf(node, instances) : new Map();
    [data, parts] = [node, () => (node ? nodeParts(node, names, () => openNode(null)) : [])];
  } catch (error) {
    [data, parts] = [error.message, () => [el("p.bad", error.message)]];
  }
  if (name !== opened) return; // another was chosen meanwhile
  render($("node"), data, parts);
  $("node").hidden = !name;
}

async function namesOf(node, instances) {
  if (node.driver === "nova") return new Map(Object.entries(await call("nova/server-lookups", { servers: instances })));
  return new Map((await call("instance-lookups", { instances })).map((instance) => [instance.id, instance.name]));
}

function explain(form) {
  const [server, flavor] = ["server", "flavor"].map((name) => form.elements[name].value.trim());
  if (!server) return call("explain", placingOf(form));
  return call(`nova/servers/${encodeURIComponent(server)}/explain?${new URLSearchParams(flavor ? { flavor } : {})}`);
}

function onSubmit(id, handle) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handle(event.target);
  };
}

onSubmit("sign-in", (form) => {
  const given = $("token").value.trim();
  form.reset();
  if (!/^[!-~]+$/.test(given)) return showSignIn("that has characters that no token has");
  token.set(given);
  refresh();
});
onSubmit("find", (form) => openNode(form.elements.node.value.trim()));
onSubmit("explain", async (form) => {
  const turn = ++asked;
  let parts;
  try {
    parts = forecastParts(await explain(form));
  } catch (error) {
    parts = [el("p.verdict.bad", error.message)];
  }
  if (turn === asked) $("forecast").replaceChildren(...parts);
});
$("sign-out").onclick = () => {
  token.forget();
  location.reload();
};

if (token.get()) refresh();
else showSignIn("");
setTimeout(keepFresh, REFRESH_MS);
