// Two versions on the same rows: their metrics, the cases on which they differ, and their settings.

import { path } from "../address.js";
import { getAll } from "../api.js";
import { h } from "../dom.js";
import { count, DASH, percent, plainPercent } from "../format.js";
import { t } from "../language.js";
import { evaluated, inSample } from "../parts/evaluation.js";
import { field, select } from "../parts/forms.js";
import { empty, hint, panel, tiles } from "../parts/layout.js";
import { metricsIn } from "../parts/metrics.js";
import { column, figure, table } from "../parts/tables.js";
import { ALGORITHMS, aliasName, decisionBadge } from "../terms.js";
import { parameterText } from "./card.js";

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
  return [
    await evaluated(
      card,
      { dataset, against: other.model },
      (evaluation) => results(card, other, evaluation),
      choice,
    ),
    panel(t("What differs"), differences(card, other)),
  ];
}

function results(card, other, { metrics, against }) {
  const rows = metricsIn(metrics).map(({ key, name, format }) => [
    name,
    format(metrics[key]),
    format(against.metrics[key]),
  ]);
  return [
    against.metrics.in_sample && inSample(other.model),
    h(
      "div.halves",
      panel(t("Performance"), sideBySide(card, other, rows)),
      against.swaps &&
        panel(
          t("Where the answers differ"),
          swapSets(card, other, against),
          swaps(card, other, against.swaps),
        ),
    ),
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

function swaps(card, other, all) {
  const differing = all.filter(({ model, against }) => model !== against);
  if (!differing.length) return hint(t("They give the same answer to every row."));
  const answer = ({ policy }, label) => (policy ? decisionBadge(label) : String(label));
  return table(
    [
      column(card.model, (swap) => answer(card, swap.model)),
      column(other.model, (swap) => answer(other, swap.against)),
      figure(t("Rows"), (swap) => count(swap.rows)),
      figure(t("Share"), (swap) => percent(swap.share)),
      card.classes.length === 2 && figure(t("Bad rate"), (swap) => percent(swap.bad_rate)),
    ],
    differing,
  );
}

function differences(card, other) {
  const [ours, theirs] = [settingsOf(card, other), settingsOf(other, card)];
  const rows = [...new Set([...ours.keys(), ...theirs.keys()])]
    .map((name) => [name, ours.get(name) ?? DASH, theirs.get(name) ?? DASH])
    .filter(([, first, second]) => first !== second);
  return rows.length
    ? sideBySide(card, other, rows)
    : hint(t("Their size, inputs, cut-offs and parameters are the same."));
}

function settingsOf(card, other) {
  const shared = new Set(other.inputs.map(({ name }) => name));
  const own = card.inputs.map(({ name }) => name).filter((name) => !shared.has(name));
  return new Map([
    [t("Algorithm"), ALGORITHMS[card.algorithm]],
    [t("Target"), card.target],
    [t("Leaves"), card.scorecard ? DASH : count(card.n_leaves)],
    [t("Review"), plainPercent(card.policy?.review)],
    [t("Decline"), plainPercent(card.policy?.decline)],
    ...(card.policy?.rules ?? []).map(({ id, when, then }) => [
      `${t("Policy rule")} ${id}`,
      `${when} → ${then}`,
    ]),
    [t("Inputs that the other lacks"), own.join(", ") || DASH],
    ["SHA-256", card.lineage.dataset_sha256?.slice(0, 16)],
    ...Object.entries(card.params).map(([name, value]) => [name, parameterText(value)]),
  ]);
}
