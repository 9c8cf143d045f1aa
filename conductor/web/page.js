// Signs in, opens the view that the address names, and keeps it fresh. It only reads.
//
// A view is a function of `{ api, sessionApi, caller, refresh }`. It returns its elements as `parts`, and
// `show(params)`, which fills them for an address, and is called again at each refresh. Its data lives in that closure
// and in its `api`, or in `sessionApi` if it should outlast the view. So signing out forgets everything.

import { address, current } from "./address.js";
import { Api, isMistake } from "./api.js";
import { $, el, link } from "./parts.js";
import * as status from "./status.js";
import { capacityView } from "./views/capacity.js";
import { explainView } from "./views/explain.js";
import { fleetView } from "./views/fleet.js";
import { instanceView } from "./views/instance.js";
import { instancesView } from "./views/instances.js";
import { lossesView } from "./views/losses.js";
import { planView } from "./views/plan.js";
import { plansView } from "./views/plans.js";
import { projectsView } from "./views/projects.js";
import { queueView } from "./views/queue.js";
import { refusalsView } from "./views/refusals.js";

const REFRESH_MS = 10_000;
const TOKEN_KEY = "roost-token";
const VIEWS = new Map(
  Object.entries({
    fleet: { title: "Fleet", create: fleetView, forAuditors: true },
    instances: { title: "Instances", create: instancesView },
    instance: { title: "Instance", create: instanceView, under: "instances" },
    refusals: { title: "Refusals", create: refusalsView, forAuditors: true },
    explain: { title: "Explain", create: explainView },
    queue: { title: "Queue", create: queueView },
    projects: { title: "Projects", create: projectsView, forAuditors: true },
    capacity: { title: "Capacity", create: capacityView, forAuditors: true },
    losses: { title: "Losses", create: lossesView, forAuditors: true },
    plans: { title: "Plans", create: plansView, forAuditors: true },
    plan: { title: "Plan", create: planView, forAuditors: true, under: "plans" },
  }),
);

let session = null; // the token, its api, and the caller that the conductor says it is
let open = null; // the view's name, its api, and its `show`
let turn = 0; // rises with each question, so that the outcome of an earlier one is ignored

const mayOpen = ({ forAuditors }) => !forAuditors || session.caller.seesAll;

function closeView() {
  turn++;
  open?.api.close();
  open = null;
  $("main").replaceChildren();
  status.settled();
  status.updated(null);
}

function forgetSession() {
  closeView();
  session?.api.close();
  session = null;
  $("views").replaceChildren();
  document.title = "Roost";
}

// The address goes too, since it can hold names. One that was opened before signing in stays.
function signOut(message = "") {
  if (session) history.replaceState(null, "", location.pathname);
  forgetSession();
  sessionStorage.removeItem(TOKEN_KEY);
  $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  $("token").focus();
  status.say(message);
}

// Nothing is shown, and no token is stored, until the conductor has said whose it is.
async function signIn(token) {
  forgetSession();
  const mine = turn;
  status.waiting();
  try {
    const caller = await new Api(token, () => {}).get("caller");
    if (mine !== turn) return;
    session = {
      token,
      api: new Api(token, signOut),
      caller: { ...caller, seesAll: ["admin", "auditor"].includes(caller.role) },
    };
  } catch (error) {
    if (mine !== turn) return;
    return isMistake(error) || !sessionStorage.getItem(TOKEN_KEY) ? signOut(error.message) : status.settled(error);
  }
  sessionStorage.setItem(TOKEN_KEY, token);
  $("sign-in").hidden = true;
  $("sign-out").hidden = false;
  const { user, role, project, seesAll } = session.caller;
  const listed = [...VIEWS].filter(([, view]) => !view.under && mayOpen(view));
  const who = el("span.note", `${user}, ${role}${seesAll ? "" : ` of ${project}`}`);
  $("views").replaceChildren(...listed.map(([name, { title }]) => link(title, address(name))), who);
  follow();
}

function follow() {
  if (!session) return;
  const name = current().view;
  if (!name) return location.replace(address(session.caller.seesAll ? "fleet" : "instances"));
  if (name === open?.name) return load();
  closeView();
  const view = VIEWS.get(name);
  const api = new Api(session.token, signOut);
  const tools = { api, sessionApi: session.api, caller: session.caller, refresh };
  const { parts, show } = view && mayOpen(view) ? view.create(tools) : noView(view);
  open = { name, api, show };
  document.title = view ? `${view.title} · Roost` : "Roost";
  for (const each of $("views").querySelectorAll("a")) {
    each.ariaCurrent = each.hash === address(view?.under ?? name) ? "page" : null;
  }
  $("main").className = view ? name : "";
  $("main").replaceChildren(...parts);
  $("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh();
}

function noView(view) {
  const why = view ? `${view.title} is for admins and auditors.` : "The page has no such view.";
  return { parts: [el("p.card.bad", why)], show() {} };
}

async function load(isRefresh = false) {
  const mine = ++turn;
  status.waiting();
  try {
    // Asking for the caller finds a revoked token or an outage, also in a view that asks for nothing else.
    await Promise.all([open.api.get("caller"), open.show(current().params)]);
    if (mine !== turn) return;
    status.settled();
    if (isRefresh) status.updated(new Date());
  } catch (error) {
    if (mine === turn) status.settled(error);
  }
}

function refresh() {
  const stored = sessionStorage.getItem(TOKEN_KEY);
  if (document.hidden) return;
  if (open) {
    open.api.expire();
    load(true);
  } else if (stored && !session) signIn(stored);
}

function start() {
  const stored = sessionStorage.getItem(TOKEN_KEY);
  if (!stored) return signOut();
  $("sign-out").hidden = false;
  signIn(stored);
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const given = $("token").value.trim();
  event.target.reset();
  if (/^[!-~]+$/.test(given)) signIn(given);
  else signOut("that has characters that no token has");
};
$("sign-out").onclick = () => signOut();
addEventListener("hashchange", follow);
addEventListener("visibilitychange", refresh);
// The browser may keep the page for its back button, and someone else may have signed in by then.
addEventListener("pagehide", forgetSession);
addEventListener("pageshow", start);
setInterval(refresh, REFRESH_MS);
