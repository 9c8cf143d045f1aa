// The header's word on whether the page is up to date. The header stays in view.

import { $ } from "./parts.js";

const PATIENCE_MS = 500;

let timer = null;
let problem = "";

export function say(text, tone = "bad") {
  Object.assign($("status"), { textContent: text, className: tone });
}

export function waiting() {
  timer ??= setTimeout(() => say(problem || "Waiting for the conductor…", problem ? "bad" : "warm"), PATIENCE_MS);
}

export function settled(error) {
  clearTimeout(timer);
  timer = null;
  problem = error ? `Not up to date: ${error.message}` : "";
  if ($("status").textContent !== problem) say(problem);
}

export function updated(when) {
  $("updated").textContent = when ? `Updated ${when.toLocaleTimeString()}` : "";
}
