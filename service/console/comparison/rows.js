// The rows that two versions answer differently, with all their columns.

import { path } from "../address.js";
import { get, getText } from "../api.js";
import { fill, h } from "../dom.js";
import { count, finePercent } from "../format.js";
import { t } from "../language.js";
import { button } from "../parts/forms.js";
import { run } from "../parts/job.js";
import { hint } from "../parts/layout.js";
import { later, notice } from "../parts/notices.js";
import { downloads } from "../parts/results.js";
import { column, table } from "../parts/tables.js";
import { decisionBadge } from "../terms.js";

const MOST_SHOWN = 200;

/** `request` is that of the evaluation which compared the two. */
export function differingRows(card, request) {
  const place = h("div.stack");
  const open = () =>
    fill(
      place,
      later((progress) => listed(card, request, progress)),
    );
  return fill(place, button(t("Open the rows that differ"), open));
}

async function listed({ model, name, version }, request, progress) {
  const datasets = await Promise.all([request.dataset].flat().map((id) => get(path`datasets/${id}`)));
  const [first, ...others] = datasets.map(({ columns }) => columns.map((each) => each.name));
  const keep = first.filter((each) => others.every((names) => names.includes(each)));
  const result = await run(path`models/${model}/evaluate`, { ...request, keep }, progress);
  if (!result) return notice("info", t("The job was cancelled."));
  const [header, ...rows] = firstRows(await getText(result.output.slice(1)), MOST_SHOWN + 1);
  // The file's own columns take a prefix where one of the dataset's has the name.
  const known = (title) =>
    !keep.includes(title) && answers(model, request.against).get(title.replace(/^(whytree_)+/, ""));
  const columns = header.map((title, at) => {
    const [shown, format] = known(title) || [title, (cell) => h("span.unbroken", cell)];
    return column(shown, (row) => row[at] && format(row[at]));
  });
  return [
    h(
      "div.row",
      downloads(result.output.split("/").at(-2), `${name}-${version}.differences`),
      rows.length === MOST_SHOWN &&
        hint(t("The first {0} are shown. The file has them all.", count(MOST_SHOWN))),
    ),
    table(columns, rows),
  ];
}

function answers(model, against) {
  const of = (prefix, ref) => [
    [`${prefix}prediction`, [`${t("Prediction")} · ${ref}`, String]],
    [`${prefix}risk`, [`${t("Risk")} · ${ref}`, finePercent]],
    [`${prefix}decision`, [`${t("Decision")} · ${ref}`, decisionBadge]],
  ];
  return new Map([
    ["row", [t("Row"), String]],
    ["outcome", [t("Outcome"), String]],
    ...of("", model),
    ...of("against_", against),
  ]);
}

/** Reads the start of a CSV file as the server writes one. */
function firstRows(text, most) {
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(/(?:"([^"]*(?:""[^"]*)*)"|([^,\r\n]*))(,|\r?\n)/gy)) {
    rows.at(-1).push(bare ?? quoted.replaceAll('""', '"'));
    if (end !== "," && rows.push([]) > most) break;
  }
  return rows.slice(0, -1);
}
