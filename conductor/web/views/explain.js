// `roost explain` as a form.

import { commandOf, FLAGS, givenFlags, placingOf, serverOf } from "../flags.js";
import { field, Question } from "../forms.js";
import { funnel, refusalParts } from "../funnel.js";
import { Panel } from "../panel.js";
import { amounts, card, el, figure, instanceLink, nodeLink, note, sentence, table, time } from "../parts.js";

const QUESTIONS = { boot: "boot", unshelve: "be unshelved", move: "migrate or be evacuated", resize: "be resized" };

export function explainView({ api, caller, refresh }) {
  const fields = new Map(Object.entries(FLAGS).map(([name, flag]) => [name, field(name, flag.label, flag)]));
  const section = (more) =>
    el(
      "div.fields",
      [...fields].filter(([name]) => !FLAGS[name].more !== more).map(([, each]) => each),
    );
  const [answer, more] = [new Panel(), el("details", el("summary", "More"), section(true))];
  const question = new Question("form.explain", [section(false), more], "Explain", answer, refresh);
  const able = { auditor: caller.seesAll, nova: false };
  answer.element.id = "forecast";

  function reveal(params) {
    for (const [name, each] of fields) each.hidden = !(able[FLAGS[name].needs] ?? true) && !params[name];
  }

  async function showAnswer(params) {
    if (question.isEdited) return;
    if (!givenFlags(params).length) return answer.say(note("Give a flavor or amounts, or both. Nothing is reserved."));
    await answer.show(
      params,
      () => ask(api, params),
      (forecast) => [forecastParts(forecast, caller), el("code", commandOf(params))],
    );
  }

  async function show(params) {
    question.show(params);
    more.open ||= givenFlags(params).some((name) => FLAGS[name].more);
    reveal(params);
    const [{ serves_nova }] = await Promise.all([api.get("nova"), showAnswer(params)]);
    able.nova = serves_nova;
    reveal(params);
  }

  return { parts: [card("Where would it go?", question.element), card("Answer", answer.element)], show };
}

async function ask(api, params) {
  const query = { node: params.node, top: params.top };
  if (params.server) return api.get(`nova/servers/${serverOf(params)}/explain`, { ...query, flavor: params.flavor });
  const placing = placingOf(params);
  // This catches typos: the scheduler ignores unknown names, which may be those of removed nodes.
  await Promise.all(placing.avoid.map((name) => api.get("fleet/node", { name })));
  return api.post("explain", placing, { ...query, nova: Boolean(params.nova) });
}

function forecastParts(forecast, caller) {
  const { server, refusal, quota, over_quota, standing } = forecast;
  return [
    server && serverParts(server),
    over_quota && el("p.verdict.bad", sentence(forecast.summary)),
    refusal ? refusalParts(refusal, caller, forecast.cause) : forecast.fits && placementParts(forecast, caller),
    quota && !over_quota && el("p", `The quota allows ${quota.fits} more: ${quota.reason}.`),
    standing &&
      el("p", `${standing.node_name} ${standing.reason}.`, standing.candidate && ` Its rank is ${standing.rank}.`),
    standing?.candidate && weights([standing.candidate], caller),
    forecast.ignored.map((each) => el("p.warm", sentence(`note: ${each}`))),
  ];
}

function serverParts({ name, flavor, project, state, host, fault, fault_at, question }) {
  return [
    el("p", `${name}, a ${flavor} of the project ${project}, is ${state}${host ? ` on ${host}` : ""}.`),
    fault && el("p", `Its last fault, at ${time(fault_at)}: ${fault}`),
    el("p", `If it were to ${QUESTIONS[question]} now:`),
  ];
}

function placementParts(forecast, caller) {
  const [winner] = forecast.best;
  return [
    el("p.verdict.good", sentence(forecast.summary)),
    funnel(forecast, !forecast.evictions),
    table(forecast.victims, {
      "Would evict": (victim) => instanceLink(victim.name, victim.instance),
      Project: (victim) => victim.project,
      Node: (victim) => nodeLink(victim.node_name, caller),
    }),
    winner && weights(forecast.best, caller),
    table(Object.entries(winner?.allocations ?? {}), {
      Provider: ([name]) => name,
      "Would give": ([, given]) => amounts(given),
      "Pinned CPUs": ([, given]) => "PCPU" in given && winner.pinned_cpus.join(" "),
    }),
  ];
}

function weights(candidates, caller) {
  const shares = Object.keys(candidates[0].shares).map((name) => [
    name.replace(/Weigher$/, ""),
    (each) => figure(each.shares[name].toFixed(3)),
  ]);
  const columns = {
    Node: (each) => nodeLink(each.node_name, caller),
    Weight: (each) => figure(each.weight.toFixed(3)),
  };
  return table(candidates, { ...columns, ...Object.fromEntries(shares) });
}
