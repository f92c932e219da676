// The address holds the whole state of a page, so that any view can be bookmarked or sent to a colleague.

/** A template tag that escapes what is put into a path. */
export const path = (texts, ...values) =>
  String.raw({ raw: texts }, ...values.map((value) => encodeURIComponent(value).replaceAll("%3A", ":")));

export function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

export const modelPage = (ref, tab = "card", query = {}) => withQuery(path`#/models/${ref}/${tab}`, query);

export function here() {
  const [, address, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return {
    steps: address.split("/").map(decodeURIComponent),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

export const refresh = () => dispatchEvent(new HashChangeEvent("hashchange"));

export function go(address) {
  const before = location.hash;
  location.hash = address;
  if (location.hash === before) refresh();
}

/** Shows this page again with another query. */
export const ask = (query) => go(withQuery(location.hash.split("?")[0], query));

let visits = 0;
addEventListener("hashchange", () => visits++);

/** Gives a function that says whether the reader is still on this page. */
export function visit() {
  const mine = visits;
  return () => mine === visits;
}
