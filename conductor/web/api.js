// Reads the conductor's API for one view, or for a session. The token travels only in a header.

import { withQuery } from "./address.js";

const PAGE = 1000;
const TIMEOUT_MS = 70_000;
const PLAN_TIMEOUT_MS = 300_000;

// A mistake in what was asked, and not a failure of the cloud: asking again would not help.
export const isMistake = (error) => error.status >= 400 && error.status < 500;
export const mistake = (message) => Object.assign(new Error(message), { status: 400 });

export class Api {
  #token;
  #onRejected;
  #closing = new AbortController();
  #answers = new Map(); // by question; each has its promise, and whether that has settled
  #kept = new Map();

  // `onRejected` is called if the conductor does not take the token.
  constructor(token, onRejected) {
    this.#token = token;
    this.#onRejected = onRejected;
  }

  // The same question gets the same answer until `expire`. A failure has a `message` and the HTTP `status`.
  get(path, params) {
    return this.#shared(withQuery(path, params));
  }

  post(path, body, params) {
    return this.#shared(withQuery(path, params), body);
  }

  async allPages(path) {
    const rows = [];
    for (let page = null; !page || page.length === PAGE; rows.push(...page)) {
      page = await this.get(path, { marker: rows.at(-1)?.id });
    }
    return rows;
  }

  // For what is costly to compute: it is asked again only after `forget`. Gives `at`, and an `answer` or an `error`.
  postOnce(path, body, params) {
    const url = withQuery(path, params);
    const key = JSON.stringify([url, body]);
    if (!this.#kept.has(key)) {
      const ended = (outcome) => (entry.outcome = { ...outcome, at: Date.now() / 1000 });
      const entry = {
        promise: this.#call(url, body, PLAN_TIMEOUT_MS).then(
          (answer) => ended({ answer }),
          (error) => ended({ error }),
        ),
      };
      this.#kept.set(key, entry);
    }
    return this.#kept.get(key).promise;
  }

  // A question that is still unanswered is not sent twice, so a conductor that hangs gets no pile of them.
  expire() {
    for (const [key, { settled }] of this.#answers) if (settled) this.#answers.delete(key);
  }

  // What is still being computed stays, and so do the answers of the last `keptS` seconds.
  forget(keptS = 0) {
    for (const [key, { outcome }] of this.#kept) {
      if (outcome && (outcome.error || Date.now() / 1000 - outcome.at >= keptS)) this.#kept.delete(key);
    }
  }

  close() {
    this.#closing.abort();
  }

  get isClosed() {
    return this.#closing.signal.aborted;
  }

  #shared(url, body) {
    const key = JSON.stringify([url, body]);
    if (!this.#answers.has(key)) {
      const entry = { promise: this.#call(url, body, TIMEOUT_MS).finally(() => (entry.settled = true)) };
      this.#answers.set(key, entry);
    }
    return this.#answers.get(key).promise;
  }

  async #call(url, body, timeoutMs) {
    const response = await fetch(`v1/${url}`, {
      method: body ? "POST" : "GET",
      headers: { "X-Auth-Token": this.#token, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([this.#closing.signal, AbortSignal.timeout(timeoutMs)]),
    }).catch((error) => {
      throw new Error(error.name === "TimeoutError" ? "the conductor does not answer" : "cannot reach the conductor");
    });
    const answer = await response.json().catch(() => null);
    if (response.ok && answer) return answer;
    const message = answer?.error?.message ?? `the conductor answered ${response.status}`;
    if (response.status === 401 && !this.isClosed) this.#onRejected(message);
    throw Object.assign(new Error(message), { status: response.status });
  }
}
