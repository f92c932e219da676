// Trying a record. No reference is sent, so nothing is recorded.

import { ask, path, refresh } from "../address.js";
import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { literal } from "../format.js";
import { language, t } from "../language.js";
import { button, field, form, input, numberIn, numberInput, submit, suggesting } from "../parts/forms.js";
import { heading, hint, panel } from "../parts/layout.js";
import { later } from "../parts/notices.js";
import { hasTree } from "../tree/loading.js";
import { explainer } from "../tree/explainer.js";

export async function trialTab(card) {
  const [schema, explained] = await Promise.all([get(path`models/${card.model}/schema`), explainer(card)]);
  const isExact = card.scorecard || (card.n_trees === 1 && !card.summary_tree);
  const canChange = isExact && card.classes.length > 0 && card.inputs.some(({ mutable }) => mutable);
  return trial(
    schema,
    [...(hasTree(card) || card.scorecard ? ["rule", "paths"] : []), ...(canChange ? ["counterfactual"] : [])],
    explained,
  );
}

/** This page is for a key that may predict, but may neither list models nor read their trees. */
export async function trialPage({ model }) {
  const name = input({ name: "model", value: model, required: true, placeholder: "credit" });
  const load = async () =>
    trial(await get(path`models/${model}/schema`), ["rule", "paths"], await explainer(null));
  return [
    heading(t("Try a record")),
    form(ask, h("div.toolbar", field(t("Model"), name), h("button", t("Open")))),
    model ? later(load) : null,
  ];
}

function trial({ model, inputs, example }, parts, explained) {
  const work = draft("record", model.split(":")[0]); // One record can be tried on each of a model's versions.
  const fields = inputs
    .toSorted((a, b) => b.used - a.used)
    .map((each) => entry(each, example[each.name], work));
  function reset() {
    work.clear();
    refresh();
  }
  const result = h("div.stack");
  async function predict() {
    const record = Object.fromEntries(fields.map(({ name, value }) => [name, value()]));
    result.classList.remove("stale");
    try {
      const explain = ["reasons", "contributions", ...parts];
      fill(result, explained(await post("predict", { model, record, language, explain })));
    } catch (error) {
      fill(result); // The last answer is not this record's.
      throw error;
    }
  }
  const record = form(
    predict,
    h(
      "div.fields.record",
      { oninput: () => result.classList.add("stale") },
      fields.map(({ element }) => element),
    ),
    h(
      "div.row",
      submit(t("Predict")),
      button(t("Reset"), reset),
      hint(
        t("A blank is a missing value. Nothing is recorded."),
        " ",
        inputs.some(({ type }) => type === "items") &&
          t("Put commas between items, or give JSON. [] means none."),
      ),
    ),
  );
  setTimeout(() => record.isConnected && record.requestSubmit());
  return [panel(null, record), result];
}

function entry({ name, label, type, levels, separator, used }, value, work) {
  const { control, list, read } = (ENTRIES[type] ?? textEntry)(value, { levels, separator });
  work.keep(name, control);
  const title = [label ?? name, !used && h("span.muted", ` · ${t("Not used")}`)];
  return { name, element: [field(title, control), list], value: () => read(control, label ?? name) };
}

const ENTRIES = {
  // A number goes as a number: text would be read by the training file's decimal mark.
  numeric: (value) => ({ control: numberInput({ value }), read: numberIn }),
  items: (value, { separator }) => ({
    control: input({ value: value && literal(value), class: "items" }),
    read: (control, title) => itemsIn(control.value, separator, title),
  }),
};

function textEntry(value, { levels }) {
  const [control, list] = suggesting(levels?.slice(0, 500) ?? [], { value });
  return { control, list, read: () => control.value || null };
}

function itemsIn(value, separator, title) {
  if (!value.trim()) return null;
  if (!/^\s*[[{]/.test(value))
    return value
      .split(separator && value.includes(separator) ? separator : /[,，、]/)
      .map((item) => item.trim())
      .filter(Boolean);
  try {
    return JSON.parse(value);
  } catch {
    throw new Error(t("{0} starts like JSON, but is not.", title));
  }
}
