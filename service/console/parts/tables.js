// Tables. A column is a title and a function that gives an item's cell.

import { get } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { action } from "./forms.js";
import { empty } from "./layout.js";

const PAGE = 100;

export const column = (title, cell) => ({ title, cell });

export const figure = (title, cell) => ({ title, cell, kind: "number" });

export function table(columns, items) {
  const from = (start) => ({
    items: items.slice(start, start + PAGE),
    more: start + PAGE < items.length && (() => from(start + PAGE)),
  });
  return growing(columns, from(0));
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
    columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title)),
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
