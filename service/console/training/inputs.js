// The dataset's columns: what each holds, whether the model may use it, and how.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { button, checkbox, input, select } from "../parts/forms.js";
import { hint } from "../parts/layout.js";
import { column, figure, table } from "../parts/tables.js";
import { DIRECTIONS, TYPES } from "../terms.js";
import { codesAsRead, specialCodes } from "./codes.js";

const OF_ONE_VALUE = ["monotone", "special", "mutable"]; // the settings that a column of items does not take

/** Whether a column's cells are text that is to be split into items. */
const isSplit = ({ profile, type }) => type === "items" && profile.type !== "items";

/** `taken()` gives the names of the columns that have another role, such as the target. */
export function inputsPart(dataset, base, work, taken) {
  const ignored = dataset.warnings.filter(({ code }) => code.endsWith("_ignored"));
  const leftOut = new Set([...ignored.map(({ feature }) => feature), ...dataset.not_inputs]);
  const earlier = new Map(base?.inputs.filter((each) => !each.rules_only).map((each) => [each.name, each]));
  const asked = new Map(Object.entries(base?.options.columns ?? {}));
  const choices = dataset.columns.map((profile) => {
    const {
      type = profile.type,
      monotone,
      mutable = false,
      special = [],
      separator,
    } = earlier.get(profile.name) ?? {};
    const used = base ? earlier.has(profile.name) : !leftOut.has(profile.name);
    const initial = {
      used,
      type,
      monotone: monotone ?? "",
      mutable,
      special: special.join(" "),
      separator: separator ?? "",
      isProtected: asked.get(profile.name)?.protected === true,
    };
    const keyOf = (key) => JSON.stringify([profile.name, key]);
    const choice = { profile, controls: new Map() };
    for (const [key, value] of Object.entries(initial)) choice[key] = work.get(keyOf(key), value);
    choice.set = (key, value) => {
      // Ticked again, an input that could only go up or only down still can only do that.
      choice[key] = key === "mutable" ? value && (mutable || true) : value;
      work.set(keyOf(key), choice[key] === initial[key] ? undefined : choice[key]);
    };
    return choice;
  });
  const isFree = ({ profile }) => !taken().includes(profile.name);
  function update() {
    for (const choice of choices) {
      const mayUse = isFree(choice) && !choice.isProtected;
      const isUsed = mayUse && choice.used;
      for (const [key, control] of choice.controls)
        control.disabled = !({ used: mayUse, isProtected: isFree(choice) }[key] ?? isUsed);
      if (!choice.controls.size) continue; // Its row is not shown yet.
      choice.controls.get("used").checked = isUsed;
      choice.controls.get("separator").hidden = !isSplit(choice);
      for (const key of OF_ONE_VALUE) choice.controls.get(key).disabled ||= choice.type === "items";
    }
  }
  const useAll = (used) => () => {
    for (const choice of choices) choice.set("used", used);
    update();
  };
  const element = h(
    "div.stack",
    { onclick: (event) => event.target.matches("button") && setTimeout(update) }, // More rows may have come.
    table(columnsOf(dataset.profiled_rows ?? dataset.rows), choices),
    h(
      "div.row",
      button(t("Use all"), useAll(true), { class: "link" }),
      button(t("Use none"), useAll(false), { class: "link" }),
    ),
    hint(
      t(
        "Special codes, such as -9999, stay out of the numeric order. Only a changeable input is offered as a way to change an answer.",
      ),
      " ",
      t("No model reads a protected column, such as sex, but its groups are measured for fairness."),
    ),
  );
  update();
  function options() {
    const free = choices.filter(isFree);
    const isSettled = ({ profile, type }) => !base && !leftOut.has(profile.name) && type === profile.type;
    function settingsOf(choice) {
      const before = asked.get(choice.profile.name) ?? {};
      const unused = before.range && { range: null }; // Only an input may have a range.
      if (choice.isProtected) return { protected: true, ...unused };
      const lifted = before.protected && { protected: null };
      return { ...(choice.used ? settings(choice, isSettled(choice)) : unused), ...lifted };
    }
    const columns = free.map((choice) => [choice.profile.name, settingsOf(choice)]);
    const namesOf = (isUsed) =>
      free
        .filter(({ used, isProtected }) => used === isUsed && !isProtected)
        .map(({ profile }) => profile.name);
    const inputs = namesOf(true);
    return {
      // Only this list can bring in a dataset's `not_inputs`. A null drops the starting version's list.
      features: dataset.not_inputs.some((name) => inputs.includes(name)) ? inputs : null,
      ignore: namesOf(false),
      columns: Object.fromEntries(columns.filter(([, given]) => Object.keys(given).length)),
    };
  }
  return { element, update, options };
}

/** A type that is left unsaid keeps the server's checks on the column. */
function settings(choice, isSettled) {
  const { profile, type, separator, monotone, mutable, special } = choice;
  const isOneValue = type !== "items";
  return {
    type: isSettled ? null : type,
    separator: (!isOneValue && separator) || null,
    monotone: (isOneValue && monotone) || null,
    mutable: isOneValue && mutable,
    special: isOneValue ? specialCodes(special, profile) : [],
  };
}

function columnsOf(rows) {
  const setting = (title, key, make) =>
    column(title, (choice) => bound(choice, key, title, make(choice[key])));
  return [
    setting(t("Use"), "used", checkbox),
    column(t("Column"), ({ profile }) => h("strong", profile.name)),
    column(t("Type"), typeCell),
    figure(t("Missing values"), ({ profile }) => [
      count(profile.missing),
      profile.missing / rows >= 0.001 && h("span.muted", ` (${percent(profile.missing / rows)})`),
    ]),
    figure(t("Distinct"), ({ profile }) => count(profile.distinct)),
    column(t("Values"), ({ profile }) => h("span.sample", { title: sample(profile) }, sample(profile))),
    setting(t("Risk"), "monotone", (direction) =>
      select([["", t("Any direction")], ...Object.entries(DIRECTIONS)], direction),
    ),
    column(t("Special codes"), codesCell),
    setting(t("Changeable"), "mutable", checkbox),
    setting(t("Protected"), "isProtected", checkbox),
  ];
}

const typeCell = (choice) =>
  h(
    "div.stack.tight",
    bound(choice, "type", t("Type"), select(Object.entries(TYPES), choice.type)),
    bound(
      choice,
      "separator",
      t("Separator"),
      input({ value: choice.separator, class: "short", maxlength: 8, placeholder: t("Separator") }),
    ),
  );

function codesCell(choice) {
  const control = input({ value: choice.special, class: "short" });
  return [bound(choice, "special", t("Special codes"), control), codesAsRead(control, choice.profile)];
}

function bound(choice, key, title, control) {
  control.ariaLabel = `${title}: ${choice.profile.name}`;
  control.addEventListener("input", () =>
    choice.set(key, control.type === "checkbox" ? control.checked : control.value),
  );
  choice.controls.set(key, control);
  return control;
}

function sample({ type, low, high, top }) {
  if (type === "items") return top.map(({ value, count: rows }) => `${value} (${count(rows)})`).join(", ");
  return low == null ? top.map(({ value }) => value).join(", ") : `${low} … ${high}`;
}
