// The rows that two versions answer differently, with all their columns.

import { path } from "../address.js";
import { get, getText } from "../api.js";
import { fill, h } from "../dom.js";
import { count, finePercent } from "../format.js";
import { t } from "../language.js";
import { button } from "../parts/forms.js";
import { cancelled, run } from "../parts/job.js";
import { hint } from "../parts/layout.js";
import { later } from "../parts/notices.js";
import { downloads } from "../parts/results.js";
import { column, table } from "../parts/tables.js";
import { decisionBadge } from "../terms.js";

const MOST_SHOWN = 100;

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
  if (!result) return cancelled();
  const [header, ...rows] = firstRows(await getText(result.output.slice(1)), MOST_SHOWN + 1);
  const shown = (title, at, format) => column(title, (row) => row[at] && h("span.unbroken", format(row[at])));
  // The file's own columns take a prefix where one of the dataset's has the name.
  const own = header.map((title) => !keep.includes(title) && title.replace(/^(whytree_)+/, ""));
  const answers = answerColumns(model, request.against, own).map(
    ([name, title, format]) => own.includes(name) && shown(title, own.indexOf(name), format),
  );
  const cells = header.map((title, at) => !own[at] && shown(title, at, String));
  return [
    h(
      "div.row",
      downloads(result.output.split("/").at(-2), `${name}-${version}.differences`),
      rows.length === MOST_SHOWN &&
        hint(t("The first {0} are shown. The file has them all.", count(MOST_SHOWN))),
    ),
    h("div.bounded", table([...answers, ...cells], rows)),
  ];
}

/** A version's predicted class is shown only if it gives no decision. */
function answerColumns(model, against, present) {
  const sides = Object.entries({ "": model, against_: against });
  const verdict = ([prefix, ref]) =>
    present.includes(`${prefix}decision`)
      ? [`${prefix}decision`, ref, decisionBadge]
      : [`${prefix}prediction`, ref, String];
  return [
    ["row", t("Row"), String],
    ...sides.map(verdict),
    ...sides.map(([prefix, ref]) => [`${prefix}risk`, `${t("Risk")} · ${ref}`, finePercent]),
    ["outcome", t("Outcome"), String],
  ];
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
