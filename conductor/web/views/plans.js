// The stored plans, newest first.

import { address } from "../address.js";
import { Panel } from "../panel.js";
import { card, link, number, state, table, time } from "../parts.js";

const SHORT_ID = 8;

export const progressOf = (plan) =>
  Object.entries(plan.progress)
    .map(([name, count]) => `${number(count)} ${name}`)
    .sort()
    .join(", ");

export function plansView({ api }) {
  const list = new Panel();
  const draw = (plans) =>
    table(
      plans,
      {
        Plan: (plan) => link(plan.id.slice(0, SHORT_ID), address("plan", { id: plan.id })),
        Goal: (plan) => plan.goal,
        State: (plan) => state(plan.state),
        Created: (plan) => time(plan.created_at),
        By: (plan) => plan.user,
        Moves: progressOf,
        Summary: (plan) => plan.summary,
      },
      "There are no plans. `roost plan room`, `consolidate` and `balance` make them.",
    );
  return { parts: [card("Plans", list.element)], show: () => list.show(null, () => api.get("plans"), draw) };
}
