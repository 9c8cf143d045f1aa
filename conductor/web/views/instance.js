// One instance: its state, the funnel of its refusal, and its events, which outlive it.

import { address, position } from "../address.js";
import { mistake } from "../api.js";
import { missParts, refusalParts } from "../funnel.js";
import { Panel } from "../panel.js";
import { amounts, card, el, facts, link, nodeLink, number, paged, pairs, state, table, time } from "../parts.js";
import { nodePart } from "./instances.js";
import { placeOf } from "./queue.js";

export function instanceView({ api, caller }) {
  const panel = new Panel();
  panel.element.classList.add("halves");

  async function read(nameOrId) {
    if (!nameOrId || /^\.\.?$|\//.test(nameOrId)) throw mistake("the address names no instance");
    const unlessMissing = (fallback) => (error) => (error.status === 404 ? fallback : Promise.reject(error));
    const instance = await api.get(`instances/${encodeURIComponent(nameOrId)}`).catch(unlessMissing(null));
    const events = await api
      .get(`instances/${encodeURIComponent(instance?.id ?? nameOrId)}/events`)
      .catch(unlessMissing([]));
    if (!instance && !events.length) throw mistake(`there is no instance '${nameOrId}', and no record of one`);
    return { instance, events: events.toReversed() };
  }

  const draw =
    (params) =>
    ({ instance, events }) => [
      instance ? summaryCard(instance, caller) : deletedCard(events),
      refusalCard(instance, events, caller),
      el(
        "section.card.whole",
        el("h2", "Events"),
        paged(events, position(params.offset), (page) => eventTable(page, caller)),
      ),
    ];
  return { parts: [panel.element], show: (params) => panel.show(params.id, () => read(params.id), draw(params)) };
}

function summaryCard(each, caller) {
  const terms = [
    each.job && "a job",
    each.preemptible && "preemptible",
    each.immovable && "immovable",
    each.priority && `priority ${each.priority}`,
  ];
  return card(
    null,
    el("div.heading", el("h2", each.name), state(each.state)),
    each.reason && el(each.failed ? "p.reason.bad" : "p.reason", each.reason),
    facts({
      Queue: each.queue && link(placeOf(each.queue), address("queue")),
      "Expected start": time(each.queue?.expected_start),
      Node: nodePart(each, caller),
      Power: each.node && each.power,
      Addresses: each.addresses.join(" "),
      Ports: each.ports.map(({ host, guest, protocol = "tcp" }) => `${host}:${guest}/${protocol}`).join(" "),
      "Exit code": each.exit_code,
      Project: each.project,
      User: each.user,
      Operation: `${each.operation}${each.failed ? ", which failed" : ""}`,
      Kind: each.kind,
      Image: each.image,
      Flavor: each.flavor && `${each.flavor}${each.flavor_overridden ? " (overridden)" : ""}`,
      Resources: amounts(each.resources),
      Properties: pairs(each.extra_specs).map((pair) => el("div", pair)),
      "Pinned CPUs": each.pinned_cpus.join(" "),
      Zone: each.zone,
      Group: each.group,
      Pool: each.pool,
      Terms: terms.filter(Boolean).join(", "),
      "Time limit": each.time_limit && `${number(each.time_limit)} s`,
      Ends: time(each.ends_at),
      Created: time(each.created_at),
      Id: each.id,
      Request: each.request_id,
    }),
  );
}

function deletedCard([last]) {
  return card(
    null,
    el("div.heading", el("h2", last.name), state("deleted")),
    facts({ Project: last.project, Id: last.instance }),
  );
}

function refusalCard(instance, events, caller) {
  const why = instance ? instance.failed && instance.explanation : events.find((each) => each.explanation)?.explanation;
  const again =
    instance?.operation === "create" && link("Explain this shape now", address("explain", shapeOf(instance, caller)));
  return why && Object.assign(card("Why it was refused", refusalParts(why, caller), el("p", again)), { id: "refusal" });
}

function shapeOf({ flavor, resources, extra_specs, kind, zone, group, image, project, priority, preemptible }, caller) {
  const [resource, property] = [resources, extra_specs].map((map) => pairs(map).join("\n"));
  return {
    flavor,
    resource,
    property,
    kind,
    zone,
    group,
    image,
    priority,
    preemptible,
    project: caller.seesAll && project,
  };
}

function eventTable(events, caller) {
  const funnelOf = ({ id, explanation }) => {
    const details = el("details", el("summary", "The funnel"), missParts(explanation, caller));
    details.dataset.key = id;
    return details;
  };
  return table(
    events,
    {
      When: (each) => time(each.at),
      What: (each) => state(each.what),
      Operation: (each) => each.operation,
      By: (each) => each.user,
      Node: (each) => nodeLink(each.node, caller),
      Detail: (each) => [
        each.reason ?? [amounts(each.resources), ...pairs(each.extra_specs)].join(" ").trim(),
        each.explanation && funnelOf(each),
      ],
    },
    "Its events have made way for newer ones.",
  );
}
