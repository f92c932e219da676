// Two versions on the same rows: their metrics, the cases on which they differ, and their settings.

import { modelPage, path } from "../address.js";
import { get, getAll } from "../api.js";
import { differencesTable } from "../comparison/differences.js";
import { differingRows } from "../comparison/rows.js";
import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { evaluated, inSample } from "../parts/evaluation.js";
import { field, select } from "../parts/forms.js";
import { empty, hint, panel, tiles } from "../parts/layout.js";
import { metricsIn } from "../parts/metrics.js";
import { later } from "../parts/notices.js";
import { column, figure, table } from "../parts/tables.js";
import { aliasName, decisionBadge } from "../terms.js";

export async function comparisonTab(card, { dataset, against }) {
  const others = (await getAll(path`models/${card.name}/versions`)).filter(
    ({ model }) => model !== card.model,
  );
  if (!others.length)
    return empty(t("This is the model's only version. Train or revise another to compare them."));
  const other =
    others.find(({ model }) => model === against) ??
    others.find(({ aliases }) => aliases.includes("live")) ??
    others[0];
  const options = others.map(({ model, aliases }) => [model, [model, ...aliases.map(aliasName)].join(" · ")]);
  const choice = field(t("Compare with"), select(options, other.model, { name: "against" }));
  const differences = async () =>
    differencesTable(await get(path`models/${card.model}/differences`, { against: other.model }));
  const update =
    card.lineage.origin === "updated" &&
    card.lineage.based_on === other.model &&
    h("a", { href: modelPage(card.model) }, t("See what the update moved"));
  return [
    await evaluated(
      card,
      { dataset, against: other.model },
      (evaluation, request) => results(card, other, evaluation, request),
      choice,
    ),
    panel(t("What differs"), later(differences), update),
  ];
}

function results(card, other, { metrics, against }, request) {
  const rows = metricsIn(metrics).map(({ key, name, format }) => [
    name,
    format(metrics[key]),
    format(against.metrics[key]),
  ]);
  const moved = against.swaps && swaps(card, other, against);
  return [
    against.metrics.in_sample && inSample(other.model),
    h(
      "div.halves",
      panel(t("Performance"), sideBySide(card, other, rows)),
      against.swaps &&
        panel(
          t("Where the answers differ"),
          swapSets(card, other, against),
          moved ?? hint(t("They give the same answer to every row.")),
        ),
    ),
    moved && panel(t("For whom it changes"), differingRows(card, request)),
  ];
}

const sideBySide = (card, other, rows) =>
  table(
    [column("", (row) => row[0]), figure(card.model, (row) => row[1]), figure(other.model, (row) => row[2])],
    rows,
  );

function swapSets(card, other, { swap_in, swap_out }) {
  const tile = ({ model }, { rows, share, bad_rate }) => [
    t("Accepted only by {0}", model),
    count(rows),
    t("{0} of all, bad rate {1}", percent(share), percent(bad_rate)),
  ];
  return swap_in && tiles([tile(card, swap_in), tile(other, swap_out)]);
}

/** A decision and a predicted class cannot be paired. Then only who accepts whom can differ. */
function swaps(card, other, { swaps: all, swap_in, swap_out }) {
  const differing = all.filter(({ model, against }) => model !== against);
  const areAlike = !card.policy === !other.policy;
  if (areAlike ? !differing.length : !swap_in?.rows && !swap_out?.rows) return null;
  const answer = (label) => (card.policy ? decisionBadge(label) : String(label));
  const columns = [
    column(card.model, (swap) => answer(swap.model)),
    column(other.model, (swap) => answer(swap.against)),
    figure(t("Rows"), (swap) => count(swap.rows)),
    figure(t("Share"), (swap) => percent(swap.share)),
    card.classes.length === 2 && figure(t("Bad rate"), (swap) => percent(swap.bad_rate)),
  ];
  return areAlike
    ? table(columns, differing)
    : hint(t("Only one of them has cut-offs. The other accepts whom it predicts to be good."));
}
