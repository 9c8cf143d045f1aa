// Instances, by search and filter. A member sees those of its own project, under its quota.

import { address, position } from "../address.js";
import { field, Filters } from "../forms.js";
import { Panel } from "../panel.js";
import { amounts, card, el, instanceLink, link, nodeLink, PAGE, pager, state, table } from "../parts.js";
import { quotaParts } from "../quota.js";
import { placeOf } from "./queue.js";

const STATES =
  "scheduling waiting building active stopping stopped starting moving verify finished preempted deleting error";
const MAX_REASON = 160;

export function instancesView({ api, caller }) {
  const [list, quota] = [new Panel(), new Panel()];
  const filters = new Filters([
    field("search", "Name or id", { type: "search" }),
    field("state", "State", { choices: STATES.split(" ") }),
    caller.seesAll && [
      field("project", "Project", { hint: "its whole name" }),
      field("node", "Node", { hint: "its whole name" }),
    ],
  ]);

  function show(params) {
    const offset = position(params.offset);
    const query = {
      text: params.search,
      state: params.state,
      project: params.project,
      node: params.node,
      offset,
      limit: PAGE + 1,
    };
    const draw = (rows) => [
      table(rows.slice(0, PAGE), columnsFor(caller), "No instance matches."),
      pager(offset, { shown: Math.min(rows.length, PAGE), hasMore: rows.length > PAGE }),
      params.search && elsewhere(params, caller),
    ];
    filters.show(params);
    return Promise.all([
      list.show(query, () => api.get("instance-search", query), draw),
      caller.seesAll || quota.show(null, () => api.get("quota"), quotaParts),
    ]);
  }

  const own = caller.seesAll
    ? []
    : [Object.assign(card(`The quota of ${caller.project}`, quota.element), { id: "quota" })];
  return { parts: [...own, card("Instances", filters.element, list.element)], show };
}

// The node, with a warning if what it last reported may no longer hold.
export function nodePart({ node, node_state }, caller) {
  return [nodeLink(node, caller), ["down", "fenced"].includes(node_state) && [" ", state(node_state)]];
}

function columnsFor(caller) {
  const cut = (text) => (text?.length > MAX_REASON ? `${text.slice(0, MAX_REASON)}…` : text);
  return {
    Name: (each) => instanceLink(each.name, each.id),
    Project: (each) => caller.seesAll && each.project,
    State: (each) => state(each.state),
    Node: (each) => nodePart(each, caller),
    Addresses: (each) => each.addresses.join(" "),
    Shape: (each) => (each.flavor && !each.flavor_overridden ? each.flavor : amounts(each.resources)),
    Why: (each) => cut(each.queue ? placeOf(each.queue) : each.reason),
  };
}

function elsewhere({ search, project }, caller) {
  return el(
    "p.note",
    ["A deleted instance is found by ", link("its whole name", address("instance", { id: search, project })), "."],
    caller.seesAll && [
      " A build that was over quota, and a Nova server, are among ",
      link("the refusals", address("refusals", { search })),
      ".",
    ],
  );
}
