// The latest refusals of all schedulers.

import { address } from "../address.js";
import { field, Filters } from "../forms.js";
import { missParts } from "../funnel.js";
import { Panel } from "../panel.js";
import { amounts, andMore, card, el, facts, instanceLink, link, note, pairs, sentence, time } from "../parts.js";

const OF_NOVA = ["boot", "move", "rebuild"];

export function refusalsView({ api, caller }) {
  const list = new Panel();
  const filters = new Filters([field("search", "Instance, user, project, flavor or request id", { type: "search" })]);
  const draw = (refusals) =>
    el("div", refusals.length ? refusals.map((each) => entry(each, caller)) : note("No refusal matches."));

  function show(params) {
    filters.show(params);
    return list.show(params.search ?? "", () => api.get("refusals", { search: params.search }), draw);
  }

  return { parts: [card("Refusals, newest first", filters.element, list.element)], show };
}

function entry(refusal, caller) {
  const { at, request_id, instance, name, count, operation, explanation } = refusal;
  const details = el(
    "details",
    el(
      "summary",
      el("strong", andMore(name || instance, count)),
      ` ${operation}: `,
      verdict(refusal),
      el("span.note", ` ${time(at)}`),
    ),
    el("p.reason", sentence(refusal.summary)),
    facts({
      Instance: OF_NOVA.includes(operation)
        ? link(instance, address("explain", { server: instance }))
        : instance
          ? instanceLink(name, instance)
          : "none was stored",
      Project: refusal.project,
      User: refusal.user,
      Flavor: refusal.flavor,
      Resources: amounts(refusal.resources),
      Properties: pairs(refusal.extra_specs).map((pair) => el("div", pair)),
      Request: link(request_id, address("refusals", { search: request_id })),
    }),
    missParts(explanation, caller),
  );
  details.dataset.key = `${at} ${request_id}`;
  return details;
}

function verdict({ error_code, explanation: why }) {
  if (error_code === "over_quota") return el("span.warm", "over quota");
  if (!why.nodes) return el("span.bad", "there are no nodes");
  if (why.never_fits) return el("span.bad", "it can never fit");
  return el(
    "span.warm",
    why.gave_up ? "the search gave up" : why.placed ? `room for only ${why.placed}` : "no room now",
  );
}
