// Which racks cannot be lost: `roost plan lose --each`, on the map. It can take minutes, so it runs only on request.

import { here, position } from "../address.js";
import { field, Question } from "../forms.js";
import { HeatMap, legend } from "../heatmap.js";
import { Panel } from "../panel.js";
import {
  byName,
  card,
  counted,
  el,
  figure,
  instanceLink,
  link,
  nodeLink,
  note,
  number,
  paged,
  sentence,
  table,
  time,
} from "../parts.js";

const USUAL_KEY = "rack";
const KEPT_S = 600; // for one who follows a link and comes back

export function lossesView({ api, sessionApi, caller, refresh }) {
  const [result, map] = [new Panel(), new HeatMap()];
  const onNova = Object.assign(field("nova", "Nova's hosts", { type: "checkbox" }), { hidden: true });
  const fields = [field("each", "Lose each: node, zone, or a key of aggregate metadata"), onNova];
  const question = new Question("form.filters", fields, "Check", result, () => (sessionApi.forget(), refresh()));
  sessionApi.forget(KEPT_S);

  async function read({ each, nova }) {
    const [outcome, fleet, role] = await Promise.all([
      sessionApi.postOnce("losses", { each, nova: Boolean(nova) }),
      api.get("fleet"),
      api.get("nova"),
    ]);
    return { ...outcome, fleet, isNova: nova || role.is_default };
  }

  const draw =
    (params) =>
    ({ answer, error, at, fleet, isNova }) => {
      if (error) return el("p.bad", sentence(error.message), " Press Check to ask again.");
      if (!answer.cases.length) return note("There are no nodes.");
      const cases = answer.cases.toSorted((a, b) => b.stranded - a.stranded || byName(a.name, b.name));
      const losing = cases.filter((each) => each.stranded);
      const chosen = losing.find((each) => each.name === params.case);
      const marked = (chosen ? [chosen] : losing).flatMap((each) =>
        each.node_names.map((name) => [name, `Losing ${each.name} strands ${counted(each.stranded, "instance")}`]),
      );
      const verdict = losing.length
        ? `${number(losing.length)} of ${number(cases.length)} cannot be lost.`
        : `Each of the ${number(cases.length)} can be lost, one at a time.`;
      return [
        el(losing.length ? "p.verdict.bad" : "p.verdict.good", verdict, el("span.note", ` As of ${time(at)}`)),
        map.show(fleet, { marks: new Map(marked) }),
        legend({ marked: "cannot be lost" }),
        el("div", chosen && strandedParts(chosen, params, caller, isNova)),
        paged(cases, position(params.offset), caseTable),
      ];
    };

  async function show(params) {
    question.show({ each: USUAL_KEY, ...params });
    if (!question.isEdited && params.each)
      await result.show([params.each, params.nova], () => read(params), draw(params));
    else if (!question.isEdited)
      result.say(note("Press Check to see whose instances would find no room. In a large fleet it takes minutes."));
    const { serves_nova, is_default } = await api.get("nova");
    onNova.hidden = !serves_nova || is_default;
  }

  return { parts: [card("What cannot be lost", question.element, result.element)], show };
}

function caseTable(cases) {
  return table(cases, {
    Lost: (each) => (each.stranded ? link(each.name, here({ case: each.name, stranded: 0 })) : each.name),
    Nodes: (each) => figure(number(each.nodes)),
    Instances: (each) => figure(number(each.instances)),
    Stranded: (each) => el(each.stranded ? "span.bad" : "span", figure(number(each.stranded))),
    Answer: (each) => (each.proved ? "proved" : `the best found; at least ${number(each.at_least)} for certain`),
  });
}

function strandedParts({ name, stranded, stranded_instances: named }, params, caller, isNova) {
  const columns = {
    Stranded: (each) => (isNova ? each.instance : instanceLink(each.instance, each.instance_id)),
    Node: (each) => nodeLink(each.node, caller),
    Why: (each) => each.reason,
  };
  return [
    el("div.heading", el("h3", `If ${name} is lost`), link("Close", here({ case: null, stranded: 0 }))),
    paged(named, position(params.stranded), (page) => table(page, columns), { key: "stranded" }),
    stranded > named.length && note(`${number(stranded - named.length)} more are stranded.`),
    el("h3", "All cases"),
  ];
}
