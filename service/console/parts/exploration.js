// What screening and rule mining share: the outcome, the rows to hold out, and the columns' roles.

import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { codesAsRead, specialCodes } from "../training/codes.js";
import { checkbox, CHOOSE, field, input, select } from "./forms.js";
import { disclosure, hint, tiles } from "./layout.js";
import { said, warnings } from "./notices.js";
import { column, table } from "./tables.js";

export function questionPart({ id, columns }) {
  const work = draft("exploring", id);
  const named = (wanted) => columns.filter(wanted).map(({ name }) => [name, name]);
  const targets = named(
    ({ type, top, distinct }) => type !== "items" && distinct > 1 && top.length === distinct,
  );
  const target = work.keep("target", select([CHOOSE, ...targets], "", { required: true }));
  const dates = [["", t("A random fifth")], ...named(({ type }) => type === "date")];
  const date = work.keep("date", select(dates));
  const from = work.keep("from", input({ type: "date", required: true }));
  const weight = work.keep("weight", select([["", t("None")], ...named(({ type }) => type === "numeric")]));
  const roles = rolesPart(columns, work);
  const [sides, since, sinceField] = [h("div.contents"), h("div.contents"), field(t("From"), from)];
  let labels, bad, good;
  // No bad outcome is chosen for the reader. Of more than two classes, those not chosen are left out.
  function showSides() {
    labels = columns.find(({ name }) => name === target.value)?.top.map(({ value }) => value) ?? [];
    const options = [CHOOSE, ...labels.map((label, at) => [String(at), String(label)])];
    const side = (name) => work.keep(`${name} ${target.value}`, select(options, "", { required: true }));
    [bad, good] = [side("bad"), labels.length > 2 && side("good")];
    fill(sides, field(t("Bad outcome"), bad), good && field(t("Good outcome"), good));
  }
  const showSince = () => fill(since, date.value ? sinceField : null);
  target.addEventListener("change", showSides);
  date.addEventListener("change", showSince);
  showSides();
  showSince();
  return {
    element: [
      h(
        "div.fields",
        field(t("Target"), target),
        sides,
        dates.length > 1 && field(t("Hold out"), date),
        since,
        field(t("Weight column"), weight),
      ),
      Object.assign(disclosure(t("Columns: leave out, protect, special codes"), roles.element), {
        open: roles.areSet,
      }),
    ],
    options: () => ({
      target: target.value,
      positive_class: labels[bad.value],
      exclude_labels: good ? labels.filter((_, at) => ![bad.value, good.value].includes(String(at))) : [],
      weight: weight.value || null,
      ...roles.options([target.value, weight.value, date.value]),
      ...(date.value && { validation: { column: date.value, from: from.value } }),
    }),
  };
}

function rolesPart(columns, work) {
  const rows = columns.map((profile) => {
    const kept = (key, title, control) =>
      work.keep(`${key} ${profile.name}`, Object.assign(control, { ariaLabel: `${title}: ${profile.name}` }));
    return {
      profile,
      ignored: kept("ignored", t("Leave out"), checkbox(false)),
      guarded: kept("protected", t("Protected"), checkbox(false)),
      codes: kept(
        "codes",
        t("Special codes"),
        input({ class: "short", disabled: profile.type !== "numeric" }),
      ),
      separator: kept(
        "separator",
        t("Separator"),
        input({ class: "short", maxlength: 8, disabled: profile.type !== "categorical" }),
      ),
    };
  });
  const shown = [
    column(t("Column"), ({ profile }) => h("strong", profile.name)),
    column(t("Leave out"), (row) => row.ignored),
    column(t("Protected"), (row) => row.guarded),
    column(t("Special codes"), ({ codes, profile }) => [codes, codesAsRead(codes, profile)]),
    column(t("Separator"), (row) => row.separator),
  ];
  function settingsOf({ profile, ignored, guarded, codes, separator }) {
    if (guarded.checked) return { protected: true };
    if (ignored.checked) return null;
    if (separator.value) return { separator: separator.value };
    return codes.value.trim() && { special: specialCodes(codes.value, profile) };
  }
  /** `taken` names the columns that have another role. */
  function options(taken) {
    const free = rows.filter(({ profile }) => !taken.includes(profile.name));
    return {
      ignore: free.filter(({ ignored }) => ignored.checked).map(({ profile }) => profile.name),
      columns: Object.fromEntries(free.filter(settingsOf).map((row) => [row.profile.name, settingsOf(row)])),
    };
  }
  const advice = t(
    "No bin or rule reads a protected column, such as sex. A special code, such as -9999, stays out of the numeric order.",
  );
  return {
    element: [table(shown, rows), hint(advice, " ", t("With a separator, text is split into items."))],
    areSet: rows.some((row) => row.ignored.checked || settingsOf(row)),
    options,
  };
}

/** Describes the rows that were explored. */
export const explored = ({
  target,
  positive_class,
  rows,
  bad_rate,
  validation,
  left_out,
  warnings: notices,
}) => [
  tiles([
    [t("Bad outcome"), String(positive_class), target],
    [t("Training rows"), count(rows), t("Bad rate: {0}", percent(bad_rate))],
    validation && [
      t("Held-out rows"),
      count(validation.rows),
      t("Bad rate: {0}", percent(validation.bad_rate)),
    ],
  ]),
  warnings(notices),
  left_out.length > 0 &&
    disclosure(
      t("Columns left out: {0}", left_out.length),
      left_out.map((why) => h("p", said(why))),
    ),
];
