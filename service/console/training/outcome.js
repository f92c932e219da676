// The target, which of its classes count, and which is the bad one.

import { fill, h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { checkbox, CHOOSE, field, select } from "../parts/forms.js";
import { hint } from "../parts/layout.js";
import { column, figure, table } from "../parts/tables.js";
import { TASKS } from "../terms.js";

export function outcomePart(dataset, base, work) {
  const names = dataset.columns.filter(({ type }) => type !== "items").map(({ name }) => [name, name]);
  const target = select([CHOOSE, ...names], base?.target, { required: true });
  const task = work.keep("task", select(Object.entries(TASKS), base?.task));
  work.keep("target", target);
  const below = h("div.stack");
  const profile = () => dataset.columns.find(({ name }) => name === target.value);
  let classes;
  function showClasses() {
    const isListed = task.value === "classification" && profile()?.top.length === profile()?.distinct;
    const earlier = base?.target === target.value ? base : null;
    classes = profile() && isListed ? classesPart(profile(), earlier, work) : null;
    const isTooMany = profile() && task.value === "classification" && !isListed;
    fill(
      below,
      classes?.element,
      isTooMany && hint(t("It has too many labels to list, so each is a class.")),
    );
  }
  target.addEventListener("change", () => {
    if (profile()) task.value = looksLikeClasses(profile()) ? "classification" : "regression";
    work.set("task", task.value);
    showClasses();
  });
  task.addEventListener("change", showClasses);
  showClasses();
  return {
    element: h("div.halves", h("div.fields", field(t("Target"), target), field(t("It is"), task)), below),
    target: () => target.value,
    options: () => ({ target: target.value, task: task.value, positive_class: null, ...classes?.options() }),
  };
}

const looksLikeClasses = ({ type, top }) =>
  type === "categorical" ||
  (top.length > 0 && top.length <= 10 && top.every(({ value }) => Number.isInteger(value)));

// No bad outcome is chosen for the reader: a wrong guess would decline the best applicants.
function classesPart({ name, top }, base, work) {
  const total = top.reduce((sum, { count }) => sum + count, 0);
  const isLike = (value) => (label) => String(label).toLowerCase() === String(value).toLowerCase();
  const isListed = (label) => top.some(({ value }) => isLike(value)(label));
  const wereOurs = base?.classes.length > 0 && base.classes.every(isListed);
  const wasStated = wereOurs && !base.warnings.some(({ code }) => code === "positive_class_assumed");
  const keyOf = (...parts) => JSON.stringify([name, ...parts]);
  const marked = work.get(keyOf("bad"), wasStated ? base.positive_class : null);
  const rows = top.map(({ value, count }) => ({
    value,
    count,
    used: checkbox(!wereOurs || base.classes.some(isLike(value)), {
      "aria-label": t("Use {0}", value),
      onchange: update,
    }),
    bad: h("input", {
      type: "radio",
      name: "bad",
      required: true,
      checked: marked != null && isLike(value)(marked),
      onchange: () => work.set(keyOf("bad"), value),
      "aria-label": t("{0} is the bad outcome", value),
    }),
  }));
  for (const { value, used } of rows) work.keep(keyOf("class", value), used);
  function update() {
    const areTwo = rows.filter(({ used }) => used.checked).length === 2;
    for (const { used, bad } of rows) {
      bad.disabled = !(areTwo && used.checked);
      if (bad.disabled) bad.checked = false;
    }
  }
  update();
  // A label that this table lacks stays excluded, since outcomes may still be reported with it.
  const absent = base?.options.exclude_labels.filter((label) => !isListed(label)) ?? [];
  const columns = [
    column(t("Use"), (row) => row.used),
    column(t("Class"), (row) => String(row.value)),
    figure(t("Rows"), (row) => count(row.count)),
    figure(t("Share"), (row) => percent(row.count / total)),
    column(t("Bad outcome"), (row) => row.bad),
  ];
  return {
    element: [
      table(columns, rows),
      hint(t("With two classes in use, mark the bad one. Risk is its probability.")),
    ],
    options: () => ({
      positive_class: rows.find(({ bad }) => bad.checked)?.value ?? null,
      exclude_labels: [...rows.filter(({ used }) => !used.checked).map(({ value }) => value), ...absent],
    }),
  };
}
