// The dataset's columns: what each holds, whether the model may use it, and how.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { button, checkbox, input, select } from "../parts/forms.js";
import { hint } from "../parts/layout.js";
import { column, figure, table } from "../parts/tables.js";
import { DIRECTIONS, TYPES } from "../terms.js";

/** `taken()` gives the names of the columns that have another role, such as the target. */
export function inputsPart(dataset, base, taken) {
  const leftOut = new Set(
    dataset.warnings.filter(({ code }) => code.endsWith("_ignored")).map(({ feature }) => feature),
  );
  const earlier = new Map(base?.inputs.filter((each) => !each.rules_only).map((each) => [each.name, each]));
  const choices = dataset.columns.map((profile) => {
    const { type = profile.type, monotone, mutable = false, special = [] } = earlier.get(profile.name) ?? {};
    const used = base ? earlier.has(profile.name) : !leftOut.has(profile.name);
    return {
      profile,
      used,
      type,
      monotone: monotone ?? "",
      mutable,
      special: special.join(" "),
      controls: new Map(),
    };
  });
  const isFree = ({ profile }) => !taken().includes(profile.name);
  function update() {
    for (const choice of choices) {
      const isUsed = choice.used && isFree(choice);
      for (const [key, control] of choice.controls)
        control.disabled = key === "used" ? !isFree(choice) : !isUsed;
      if (choice.controls.has("used")) choice.controls.get("used").checked = isUsed;
    }
  }
  const useAll = (used) => () => {
    for (const choice of choices) choice.used = used;
    update();
  };
  const element = h(
    "div.stack.inputs",
    { onclick: (event) => event.target.matches("button") && setTimeout(update) }, // More rows may have come.
    table(columnsOf(dataset.rows), choices),
    h(
      "div.row",
      button(t("Use all"), useAll(true), { class: "link" }),
      button(t("Use none"), useAll(false), { class: "link" }),
    ),
    hint(
      t(
        "Special codes, such as -9999, stay out of the numeric order. Only a changeable input is offered as a way to change an answer.",
      ),
    ),
  );
  update();
  function options() {
    const free = choices.filter(isFree);
    const isSettled = ({ profile, type }) => !base && !leftOut.has(profile.name) && type === profile.type;
    return {
      features: null, // The ticks say it all, whatever list the starting version had.
      ignore: free.filter(({ used }) => !used).map(({ profile }) => profile.name),
      columns: Object.fromEntries(
        free
          .filter(({ used }) => used)
          .map((choice) => [choice.profile.name, settings(choice, isSettled(choice))]),
      ),
    };
  }
  return { element, update, options };
}

/** A type that is left unsaid keeps the server's checks on the column. A bad code is sent for it to refuse. */
const settings = ({ type, monotone, mutable, special }, isSettled) => ({
  type: isSettled ? null : type,
  monotone: monotone || null,
  mutable,
  special: special
    .split(/[\s,;，]+/)
    .filter(Boolean)
    .map((code) => (Number.isFinite(+code) ? +code : code)),
});

function columnsOf(rows) {
  const setting = (title, key, make) =>
    column(title, (choice) => bound(choice, key, title, make(choice[key])));
  return [
    setting(t("Use"), "used", checkbox),
    column(t("Column"), ({ profile }) => h("strong", profile.name)),
    setting(t("Type"), "type", (type) => select(Object.entries(TYPES), type)),
    figure(t("Missing"), ({ profile }) => percent(profile.missing / rows)),
    figure(t("Distinct"), ({ profile }) => count(profile.distinct)),
    column(t("Values"), ({ profile }) => h("span.sample", { title: sample(profile) }, sample(profile))),
    setting(t("Risk"), "monotone", (direction) =>
      select([["", t("Any direction")], ...Object.entries(DIRECTIONS)], direction),
    ),
    setting(t("Special codes"), "special", (value) => input({ value, size: 8 })),
    setting(t("Changeable"), "mutable", checkbox),
  ];
}

function bound(choice, key, title, control) {
  control.ariaLabel = `${title}: ${choice.profile.name}`;
  control.addEventListener(
    "change",
    () => (choice[key] = control.type === "checkbox" ? control.checked : control.value),
  );
  choice.controls.set(key, control);
  return control;
}

const sample = ({ low, high, top }) =>
  low == null ? top.map(({ value }) => value).join(", ") : `${low} … ${high}`;
