// A part of a view that shows one answer of the conductor. It never lets an old answer pass for a new one.

import { isMistake } from "./api.js";
import { el, note, present, sentence } from "./parts.js";

const PATIENCE_MS = 300;

export class Panel {
  element = Object.assign(el("div.panel"), { tabIndex: -1 });
  #question = null;
  #turn = 0;
  #timer = null;

  // `question` is whatever the answer depends on. `ask` gets the answer, and `draw` turns it into elements.
  // A mistake in the question is shown in place of the answer. An outage is also thrown, for the header.
  async show(question, ask, draw) {
    const mine = ++this.#turn;
    if (JSON.stringify(question) !== this.#question) this.#begin(JSON.stringify(question));
    this.element.ariaBusy = true;
    try {
      const answer = await ask();
      if (mine === this.#turn) this.#end(draw(answer), true);
    } catch (error) {
      if (mine !== this.#turn) return;
      if (this.element.matches(".answered") && !isMistake(error)) this.#fade();
      else this.#end(Object.assign(el("p.bad", sentence(error.message)), { role: "alert" }), false);
      if (!isMistake(error)) throw error;
    }
  }

  // Shows `parts` at once, and drops any answer that is still to come.
  say(parts) {
    this.#turn++;
    this.#question = null;
    this.#end(parts, false);
  }

  #begin(question) {
    this.#question = question;
    this.element.classList.remove("answered");
    this.element.classList.add("outdated");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#draw(note("Waiting for the conductor…")), PATIENCE_MS);
  }

  #fade() {
    this.element.ariaBusy = false;
    this.element.classList.add("stale");
  }

  #end(parts, isAnswered) {
    clearTimeout(this.#timer);
    this.element.classList.toggle("answered", isAnswered);
    this.element.ariaBusy = false;
    this.#draw(parts);
  }

  #draw(parts) {
    this.element.classList.remove("outdated", "stale");
    update(this.element, present([parts]));
  }
}

// Replaces only the parts that differ, so that a refresh keeps selected text, open details and the focus.
function update(parent, parts) {
  const old = [...parent.children];
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const opened = new Set([...parent.querySelectorAll("details[open]")].map((each) => each.dataset.key));
  parts.forEach((part, at) => {
    for (const each of part.querySelectorAll("details")) each.open = opened.has(each.dataset.key);
    if (old[at]?.parentNode !== parent) parent.append(part);
    else if (!part.isEqualNode(old[at])) old[at].replaceWith(part);
  });
  for (const each of old.slice(parts.length)) if (!parts.includes(each)) each.remove();
  if (focused && document.activeElement !== focused)
    (counterpart(parent, focused) ?? parent).focus({ preventScroll: true });
}

function counterpart(parent, focused) {
  const alike = [...parent.querySelectorAll(focused.localName)].filter(
    (each) => each.textContent === focused.textContent,
  );
  const same = (each) => each.href === focused.href && each.parentNode.dataset.key === focused.parentNode?.dataset.key;
  return alike.find(same) ?? alike[0];
}
