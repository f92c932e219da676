// Tables. A column is a title, a function that gives an item's cell, and perhaps one for its sort key.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { action, button } from "./forms.js";
import { empty } from "./layout.js";

const PAGE = 100;

export const column = (title, cell, key) => ({ title, cell, key });

export const figure = (title, cell, key) => ({ title, cell, key, kind: "number" });

export function table(columns, items) {
  const from = (start) => ({
    items: items.slice(start, start + PAGE),
    more: start + PAGE < items.length && (() => from(start + PAGE)),
  });
  return growing(columns, from(0));
}

/** A click on a column with a key sorts by it, largest first, and a second click reverses that. */
export function sortable(columns, items, first) {
  const place = h("div");
  function show(by, sign) {
    function resort(each) {
      show(each, each === by ? -sign : -1);
      place.querySelector("[aria-sort] button").focus();
    }
    const titled = (each) => ({
      ...each,
      title: button(each.title, () => resort(each), { class: "sort" }),
      order: each === by && (sign > 0 ? "ascending" : "descending"),
    });
    const isUnknown = (item) => by.key(item) == null;
    const sorted = items.toSorted((a, b) => isUnknown(a) - isUnknown(b) || sign * (by.key(a) - by.key(b)));
    const headed = columns.map((each) => (each?.key ? titled(each) : each));
    return fill(place, table(headed, sorted));
  }
  return show(first, -1);
}

/** Shows one of the API's lists as a table. `none` is shown if it is empty. */
export async function listing(columns, address, query, none) {
  async function from(cursor) {
    const { items, next } = await get(address, { ...query, cursor });
    return { items, more: next && (() => from(next)) };
  }
  const first = await from(null);
  return first.items.length ? growing(columns, first) : empty(none);
}

function growing(wanted, page) {
  const columns = wanted.filter(Boolean);
  const head = h(
    "tr",
    columns.map(({ title, kind, order }) =>
      h("th", { scope: "col", class: kind, "aria-sort": order }, title),
    ),
  );
  const row = (item) =>
    h(
      "tr",
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(item))),
    );
  const body = h("tbody", page.items.map(row));
  async function showMore() {
    page = await page.more();
    body.append(...page.items.map(row));
    if (!page.more) more.remove();
  }
  const more = page.more ? action(t("Show more"), showMore) : null;
  return h("div.stack", h("div.scrolls", h("table", h("thead", head), body)), more);
}
