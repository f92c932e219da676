// What screening and rule mining share: the outcome, the rows to hold out, and the columns to leave out.

import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { columnChoice } from "./columns.js";
import { field, input, select } from "./forms.js";
import { disclosure, tiles } from "./layout.js";
import { said, warnings } from "./notices.js";

const CHOOSE = ["", t("Choose…")];

export function questionPart({ id, columns }) {
  const work = draft("exploring", id);
  const named = (wanted) => columns.filter(wanted).map(({ name }) => [name, name]);
  const targets = named(({ top, distinct }) => distinct > 1 && top.length === distinct);
  const target = work.keep("target", select([CHOOSE, ...targets], "", { required: true }));
  const dates = [["", t("A random fifth")], ...named(({ type }) => type === "date")];
  const date = work.keep("date", select(dates));
  const from = work.keep("from", input({ type: "date", required: true }));
  const ignored = columnChoice(t("Columns to leave out"), columns, work);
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
      ),
      disclosure(t("Leave columns out"), ignored.element),
    ],
    options: () => ({
      target: target.value,
      positive_class: labels[bad.value],
      exclude_labels: good ? labels.filter((_, at) => ![bad.value, good.value].includes(String(at))) : [],
      ignore: ignored.names().filter((name) => name !== target.value),
      ...(date.value && { validation: { column: date.value, from: from.value } }),
    }),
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
