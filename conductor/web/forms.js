// Forms whose values are parameters of the address.

import { address, current } from "./address.js";
import { el } from "./parts.js";

const TYPING_MS = 200;

// `choices` makes it a menu, and `lines` a text area. `hint` is shown while it is empty.
export function field(name, label, { choices, lines, hint = "", type = "text" } = {}) {
  const option = (value) => Object.assign(el("option", value || "any"), { value });
  let input = Object.assign(el("input"), { type });
  if (lines) input = Object.assign(el("textarea"), { rows: 2 });
  if (choices) input = el("select", ["", ...choices].map(option));
  Object.assign(input, { name, placeholder: hint, spellcheck: false, autocapitalize: "off" });
  return type === "checkbox" ? el("label.check", input, label) : el(lines ? "label.wide" : "label", label, input);
}

export function form(kind, onSubmit, ...parts) {
  const element = Object.assign(el(kind, parts), { autocomplete: "off" });
  element.onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return element;
}

const inputsOf = (element) => [...element.querySelectorAll("[name]")];
const valueOf = (input) => (input.type === "checkbox" ? (input.checked ? "yes" : "") : input.value.trim());

export const valuesOf = (element) => Object.fromEntries(inputsOf(element).map((input) => [input.name, valueOf(input)]));

export function fill(element, params) {
  for (const input of inputsOf(element)) {
    const value = params[input.name] ?? "";
    if (input.type === "checkbox") input.checked = Boolean(value);
    else if (valueOf(input) !== value) input.value = value;
  }
}

// A search or a menu applies as it changes, and a whole name once it is entered. The list starts again from its first page.
export class Filters {
  #timer = null;
  #filledFrom = null;

  constructor(fields, onEnter = () => {}) {
    const submit = Object.assign(el("button"), { hidden: true });
    this.element = form("form.filters", () => (this.#apply(), onEnter(valuesOf(this.element))), fields, submit);
    this.element.role = "search";
    this.element.onchange = () => this.#apply();
    this.element.oninput = ({ target }) => {
      if (target.type !== "search") return;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#apply(), TYPING_MS);
    };
  }

  // A refresh leaves alone what is being typed.
  show(params) {
    if (this.#timer || JSON.stringify(params) === this.#filledFrom) return;
    this.#filledFrom = JSON.stringify(params);
    fill(this.element, params);
  }

  #apply() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const [{ view, params }, values] = [current(), valuesOf(this.element)];
    if (!this.element.isConnected || Object.keys(values).every((name) => values[name] === (params[name] ?? ""))) return;
    this.#filledFrom = JSON.stringify(
      Object.fromEntries(Object.entries({ ...params, ...values, offset: 0 }).filter(([, value]) => value)),
    );
    location.replace(address(view, JSON.parse(this.#filledFrom)));
  }
}

// A form that asks when it is sent. Once it is edited, the answer in `panel` no longer belongs to it, and goes.
export class Question {
  isEdited = false;
  #filledFrom = null;

  constructor(kind, fields, action, panel, ask) {
    const send = () => {
      const next = address(current().view, valuesOf(this.element));
      this.isEdited = false;
      panel.say(el("p.note", "Waiting for the conductor…"));
      if (next !== location.hash) history.pushState(null, "", next);
      ask();
    };
    this.element = form(kind, send, fields, el("button", action));
    this.element.oninput = () => {
      this.isEdited = true;
      panel.say(el("p.note", `Press ${action} for the answer.`));
    };
  }

  // A refresh leaves alone what is being typed. Another address replaces it.
  show(params) {
    if (JSON.stringify(params) === this.#filledFrom) return;
    this.#filledFrom = JSON.stringify(params);
    this.isEdited = false;
    fill(this.element, params);
  }
}
