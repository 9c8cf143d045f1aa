// One instance: its state, the funnel of its refusal, and its events, which outlive it.

import { address, position } from "../address.js";
import { mistake } from "../api.js";
import { missParts, refusalParts } from "../funnel.js";
import { Panel } from "../panel.js";
import {
  amounts,
  card,
  el,
  facts,
  instanceLink,
  link,
  nodeLink,
  note,
  number,
  paged,
  pairs,
  state,
  table,
  time,
} from "../parts.js";
import { nodePart } from "./instances.js";
import { placeOf } from "./queue.js";

const NOT_IN_A_PATH = /^\.\.?$|\//;

export function instanceView({ api, caller }) {
  const panel = new Panel();
  panel.element.classList.add("halves");

  // Several projects may have the name, so `project` chooses among them.
  async function read({ id, project }) {
    if (!id) throw mistake("the address names no instance");
    const found = await api.post("instance-lookups", { instances: [id] });
    const [instance, ...others] = found.filter((each) => !project || each.project === project);
    if (others.length) return { namesakes: [instance, ...others] };
    const key = instance?.id ?? id;
    const unlessMissing = (error) => (error.status === 404 ? [] : Promise.reject(error));
    const events = NOT_IN_A_PATH.test(key)
      ? []
      : await api.get(`instances/${encodeURIComponent(key)}/events`, { project }).catch(unlessMissing);
    if (!instance && !events.length) throw mistake(`there is no instance '${id}', and no record of one`);
    return { instance, events: events.toReversed() };
  }

  function draw({ instance, events, namesakes }, params) {
    const columns = {
      Name: (each) => instanceLink(each.name, each.id),
      Project: (each) => each.project,
      State: (each) => state(each.state),
    };
    if (namesakes)
      return el("section.card.whole", el("h2", "Several instances have that name"), table(namesakes, columns));
    const mayHideOne = caller.seesAll && !params.project && params.id !== events[0]?.instance;
    return [
      instance ? summaryCard(instance, caller) : deletedCard(events),
      refusalCard(instance, events, caller),
      el(
        "section.card.whole",
        el("h2", "Events"),
        paged(events, position(params.offset), (page) => eventTable(page, caller)),
        mayHideOne && note("For a deleted instance of this name in another project, give the project in the search."),
      ),
    ];
  }

  const show = (params) =>
    panel.show(
      [params.id, params.project],
      () => read(params),
      (answer) => draw(answer, params),
    );
  return { parts: [panel.element], show };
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
      Ports: portsOf(each).join(" "),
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

// Only if the refusal is the latest news. Earlier ones stay in the events.
function refusalCard(instance, events, caller) {
  const last = events.find((each) => each.operation !== "delete");
  const why = instance ? instance.failed && instance.explanation : last?.explanation;
  const again = instance?.operation === "create" && [
    el("p", link("Explain this shape now", address("explain", shapeOf(instance, caller)))),
    note(
      "That asks for one instance, without any hints, image properties, or nodes that the request forced or avoided.",
    ),
  ];
  const title = `Why its ${(instance ?? last)?.operation} was refused`;
  return why && Object.assign(card(title, refusalParts(why, caller), again), { id: "refusal" });
}

const portsOf = ({ ports }) => ports.map(({ host, guest, protocol = "tcp" }) => `${host}:${guest}/${protocol}`);

function shapeOf(instance, caller) {
  const { flavor, resources, extra_specs, kind, zone, group, image, project, priority, preemptible } = instance;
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
    publish: portsOf(instance).join("\n"),
    "time-limit": instance.time_limit,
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
