// Every project against its quota, those nearest to a limit first.

import { address, position } from "../address.js";
import { field, Filters } from "../forms.js";
import { Panel } from "../panel.js";
import { byName, card, contains, el, link, note, paged } from "../parts.js";
import { quotaParts, shareUsed } from "../quota.js";

const DEFAULT_QUOTA = "*";

export function projectsView({ api }) {
  const list = new Panel();
  const filters = new Filters([field("search", "Find a project", { type: "search" })]);

  function show(params) {
    const draw = (quotas) => {
      const found = quotas
        .filter((each) => contains(each.project, params.search))
        .map((each) => ({ ...each, share: shareUsed(each) }));
      found.sort((a, b) => b.share - a.share || byName(a.project, b.project));
      return paged(found, position(params.offset), (page) =>
        page.length ? page.map(entry) : note("No project matches. Only those with a quota or an instance are listed."),
      );
    };
    filters.show(params);
    return list.show(params.search ?? "", () => api.get("quotas"), draw);
  }

  return { parts: [card("Projects, the nearest to a limit first", filters.element, list.element)], show };
}

function entry(quota) {
  const name =
    quota.project === DEFAULT_QUOTA
      ? "The default quota"
      : link(quota.project, address("instances", { project: quota.project }));
  const warning = quota.share >= 1 && el("span.note.bad", quota.share > 1 ? " over its quota" : " at its quota");
  return el("div.project", el("h3", name, warning), quotaParts(quota));
}
