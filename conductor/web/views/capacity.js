// How many more of each flavor fit. A count can take seconds, so flavors are counted one by one, and only on request.

import { address, position } from "../address.js";
import { field, Question } from "../forms.js";
import { verdictOf } from "../funnel.js";
import { Panel } from "../panel.js";
import {
  amounts,
  byName,
  card,
  counted,
  el,
  figure,
  link,
  note,
  number,
  paged,
  sentence,
  table,
  time,
} from "../parts.js";

const FLAVORS_SHOWN = 25;

export function capacityView({ api, refresh }) {
  const list = new Panel();
  const onNova = Object.assign(field("nova", "Nova's flavors and hosts", { type: "checkbox" }), { hidden: true });
  const question = new Question(
    "form.filters",
    [field("zone", "Zone"), field("project", "Project"), onNova],
    "Count",
    list,
    () => (api.forget(), refresh()),
  );
  let turn = 0;
  let counts = new Map(); // by flavor, for `countedFor`
  let countedFor = null;
  let countedFlavors = null;

  async function readFlavors(params) {
    const { serves_nova, is_default } = await api.get("nova");
    onNova.hidden = !serves_nova || is_default;
    const flavors = await api.get(params.nova || is_default ? "nova/flavors" : "flavors");
    // A flavor may have been made again with another shape.
    if (JSON.stringify(flavors) !== countedFlavors) {
      countedFlavors = JSON.stringify(flavors);
      counts.clear();
      api.forget();
    }
    return flavors.toSorted((a, b) => byName(a.name, b.name));
  }

  async function show(params) {
    const [mine, offset, { zone, project, nova }] = [++turn, position(params.offset), params];
    const key = JSON.stringify([zone, project, nova]);
    if (key !== countedFor) [counts, countedFor] = [new Map(), key];
    const draw = (flavors) =>
      paged(flavors, offset, (page) => countTable(page, counts, { zone, project, nova }), { size: FLAVORS_SHOWN });
    const redraw = () => list.show(key, () => readFlavors(params), draw);
    const isOvertaken = () => mine !== turn || question.isEdited || api.isClosed;
    question.show(params);
    if (isOvertaken()) return;
    await redraw();
    for (const { name } of (await readFlavors(params).catch(() => [])).slice(offset, offset + FLAVORS_SHOWN)) {
      const outcome = await api.postOnce(
        "capacity",
        { flavor: name, zone: zone || null, project: project || null },
        { nova: Boolean(nova) },
      );
      if (isOvertaken()) return;
      if (counts.get(name) === outcome) continue;
      counts.set(name, outcome);
      await redraw();
    }
  }

  const method = note("Each flavor is counted as if no other were built, so the counts do not add up.");
  return { parts: [card("How many more fit", question.element, list.element, method)], show };
}

function countTable(flavors, counts, asked) {
  const of =
    (cell) =>
    ({ name }) =>
      counts.get(name)?.answer && cell(counts.get(name).answer);
  const fits = ({ fits, exact }) =>
    el(fits ? "strong" : "strong.bad", figure(`${exact ? "" : "at least "}${number(fits)}`));
  const limit = ({ refusal, bottlenecks }) =>
    refusal
      ? verdictOf(refusal)
      : bottlenecks.map(({ what, nodes }) => `${what} on ${counted(nodes, "node")}`).join(", ");
  const failure = ({ name }) => counts.get(name)?.error && el("span.bad", sentence(counts.get(name).error.message));
  return table(
    flavors,
    {
      Flavor: ({ name }) => link(name, address("explain", { flavor: name, ...asked })),
      Kind: ({ kind }) => kind,
      Shape: ({ resources }) => amounts(resources),
      "More fit": (flavor) => (counts.has(flavor.name) ? of(fits)(flavor) : el("span.note", "counting…")),
      "By evicting": of((each) => each.fits_by_preempting > each.fits && figure(number(each.fits_by_preempting))),
      "The quota allows": of(({ quota }) => quota && figure(number(quota.fits))),
      "What runs out": (flavor) => failure(flavor) || of(limit)(flavor),
      Counted: ({ name }) => time(counts.get(name)?.at),
    },
    "There are no flavors. `roost flavor create` makes one.",
  );
}
