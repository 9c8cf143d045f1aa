// A project's use against its quota.

import { el, meter, note, number } from "./parts.js";

export function quotaParts(quota) {
  const gauges = [
    ...gaugesOf(quota.limits, quota.used, ""),
    ...gaugesOf(quota.preemptible_limits, quota.preemptible_used, ", preemptible"),
  ];
  return [
    gauges.length ? el("div.meters", gauges) : note("It has no limits, and uses nothing."),
    quota.max_priority !== null && note(`Its priority may be at most ${number(quota.max_priority)}.`),
  ];
}

// The largest share of any limit that is used.
export function shareUsed({ limits, used, preemptible_limits, preemptible_used }) {
  const shares = (most, taken) => Object.entries(most).map(([name, limit]) => (taken[name] ? taken[name] / limit : 0));
  return Math.max(0, ...shares(limits, used), ...shares(preemptible_limits, preemptible_used));
}

function gaugesOf(limits, used, suffix) {
  const unlimited = (name) =>
    el("div.meter", el("p", el("span", name + suffix), el("span.note", `${number(used[name])}, no limit`)));
  const names = Object.keys({ ...limits, ...used }).sort();
  return names.map((name) => (name in limits ? meter(name + suffix, used[name] ?? 0, limits[name]) : unlimited(name)));
}
