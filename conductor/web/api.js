// The conductor's API. The token travels only in a header, and is kept only for this tab.

const KEY = "roost-token";
const PAGE = 1000;
const TIMEOUT_MS = 70_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

// A failure has the conductor's `message` and the HTTP `status`.
export async function call(path, body) {
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "X-Auth-Token": token.get(), "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("cannot reach the conductor");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error?.message ?? `the conductor answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function allPages(path) {
  let page = await call(path);
  const rows = [...page];
  while (page.length === PAGE) {
    page = await call(`${path}?marker=${encodeURIComponent(page.at(-1).id)}`);
    rows.push(...page);
  }
  return rows;
}
