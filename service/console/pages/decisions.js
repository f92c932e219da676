// The decision log: searching it, and one decision as it was given.

import { ask, go, modelPage, path } from "../address.js";
import { download, get, may } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { DASH, finePercent, literal, moment } from "../format.js";
import { t } from "../language.js";
import { action, field, form, input, periodFields, periodOf, select, submit } from "../parts/forms.js";
import { heading, hint, panel } from "../parts/layout.js";
import { later } from "../parts/notices.js";
import { column, figure, listing, table } from "../parts/tables.js";
import { decisionBadge, DECISIONS } from "../terms.js";
import { explainer } from "../tree/explainer.js";

export function decisionsPage(query) {
  const title = [
    t("Decisions"),
    t("Each prediction that came with a reference, exactly as it was answered."),
  ];
  if (!may("admin")) return [heading(...title), lookUp()];
  const columns = [
    column(t("Reference"), ({ id, reference }) => h("a", { href: path`#/decisions/${id}` }, reference)),
    column(t("Decision"), ({ decision }) => (decision ? decisionBadge(decision) : DASH)),
    figure(t("Risk"), ({ answer }) => finePercent(answer.risk)),
    column(t("Prediction"), ({ answer }) => String(answer.prediction)),
    column(t("Model"), ({ model }) => model),
    column(t("When"), ({ created_at }) => h("span.unbroken", moment(created_at))),
  ];
  const typed = filters(query);
  async function save() {
    const search = await searchOf(Object.fromEntries(new FormData(typed)));
    await download("decisions", { ...search, format: "csv" }, "decisions.csv");
  }
  return [
    heading(...title, action(t("Download as CSV"), save)),
    typed,
    panel(
      null,
      later(async () =>
        listing(columns, "decisions", await searchOf(query), t("No recorded decision matches.")),
      ),
    ),
  ];
}

/** Spaces around a pasted reference are dropped, unless a caller really sent them. */
async function searchOf({ reference = "", model, decision, ...period }) {
  const isExact =
    reference === reference.trim() || (await get("decisions", { reference, limit: 1 })).items[0];
  return {
    reference: isExact ? reference : reference.trim(),
    model: model?.trim(),
    decision,
    ...periodOf(period),
  };
}

function filters(query) {
  const decisions = Object.entries(DECISIONS).map(([decision, [name]]) => [decision, name]);
  const work = draft("filters", query); // It holds what was typed, but not yet searched for.
  function search(values) {
    work.clear();
    ask(values);
  }
  const element = form(
    search,
    h(
      "div.toolbar",
      field(t("Reference"), input({ name: "reference", value: query.reference, id: "reference" })),
      field(t("Model"), input({ name: "model", value: query.model })),
      field(t("Decision"), select([["", t("Any")], ...decisions], query.decision, { name: "decision" })),
      periodFields(query),
      submit(t("Search"), { id: "search" }),
    ),
  );
  return work.keepAll(element);
}

const lookUp = () =>
  panel(
    null,
    form(
      ({ wanted }) => go(path`#/decisions/${wanted.trim()}`),
      h(
        "div.toolbar",
        field(t("Decision id"), input({ name: "wanted", required: true, size: 36 })),
        submit(t("Open")),
      ),
    ),
    hint(t("This key can open the decisions that it asked for. Searching by reference takes an admin key.")),
  );

export async function decisionPage(_, id) {
  const { reference, model, asked, created_at, inputs, answer } = await get(path`decisions/${id}`);
  const card = may("train") && answer.explanation?.paths ? await get(path`models/${model}`) : null;
  const record = table(
    [column(t("Input"), ([name]) => name), column(t("Value"), ([, value]) => literal(value))],
    Object.entries(inputs),
  );
  const version = may("train") && h("a.button", { href: modelPage(model) }, t("Open {0}", model));
  return [
    heading(
      reference,
      `${moment(created_at)} · ${t("asked of {0}, answered by {1}", asked, model)} · ${id}`,
      version,
    ),
    (await explainer(card))(answer, panel(t("The record"), record)),
  ];
}
