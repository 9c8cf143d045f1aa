// The part of the URL after `#` names a view and all that is chosen in it, as in #instances?search=web&state=error.

const SWITCHES = ["preemptible", "nova"];

export function current() {
  const [view, ...query] = location.hash.slice(1).split("?");
  const isOff = ([name, value]) => SWITCHES.includes(name) && /^(no|false|off|0)$/i.test(value);
  return { view, params: Object.fromEntries([...new URLSearchParams(query.join("?"))].filter((pair) => !isOff(pair))) };
}

export function withQuery(path, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

export const address = (view, params) => withQuery(`#${view}`, params);

// The present address, with some parameters changed. An empty one is removed.
export function here(changes) {
  const { view, params } = current();
  return address(view, { ...params, ...changes });
}

// A position in a list, from a parameter that may have been edited by hand.
export const position = (text) => (/^\d{1,9}$/.test(text) ? Number(text) : 0);
