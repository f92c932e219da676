// Where a version came from: its lineage, the edits made by hand, and what an update moved.

import { modelPage } from "../address.js";
import { h } from "../dom.js";
import { amount, count, DASH, moment, percent } from "../format.js";
import { t } from "../language.js";
import { datasetLinks } from "../parts/datasets.js";
import { facts, hint, panel, tiles } from "../parts/layout.js";
import { metricsIn } from "../parts/metrics.js";
import { said } from "../parts/notices.js";
import { editText } from "../parts/revision.js";
import { column, figure, table } from "../parts/tables.js";
import { changeName, originName } from "../terms.js";

const link = (model) => h("a", { href: modelPage(model) }, model);

export function lineagePanel(card, versions) {
  const { origin, created_at, created_by, dataset, dataset_sha256, based_on, imported_from } = card.lineage;
  const steps = ancestry(card, versions);
  return panel(
    t("Lineage"),
    facts([
      [originName(origin), moment(created_at)],
      [t("By"), created_by],
      [t("Based on"), based_on && link(based_on)],
      [t("Exported as"), imported_from?.model],
      [t("Dataset"), dataset && h("div.row.tight", datasetLinks(dataset))],
      ["SHA-256", dataset_sha256 && h("code", { title: dataset_sha256 }, `${dataset_sha256.slice(0, 16)}…`)],
    ]),
    ["revised", "updated"].includes(origin) && h("ol.steps.divided", steps.map(step)),
  );
}

/** Lists the versions that led to this one, oldest first. Training takes only settings from `based_on`. */
function ancestry(card, versions) {
  const earlier = ({ lineage }) =>
    ["revised", "updated"].includes(lineage.origin) &&
    versions.find(({ model }) => model === lineage.based_on);
  const steps = [];
  for (let at = card; at; at = earlier(at)) steps.unshift(at);
  return steps;
}

function step({ model, update, lineage: { origin, revision } }) {
  const done = [
    origin === "updated" && t("{0} new rows", count(update.rows)),
    revision?.policy && t("Policy changed"),
    revision?.columns && t("Settings changed: {0}", Object.keys(revision.columns).join(", ")),
    ...(revision?.edits ?? []).map(editText),
  ];
  return h(
    "li",
    link(model),
    ` · ${originName(origin)}`,
    done.filter(Boolean).map((text) => hint(text)),
  );
}

export function updatePanel({ update, changes, metrics }) {
  const metric = ({ key, name, format }) => [
    name,
    format(metrics[key]),
    t("Before the update: {0}", format(update.previous_metrics[key])),
  ];
  const columns = [
    column(t("Change"), ({ kind }) => h("span.unbroken", changeName(kind))),
    column(t("What moved"), (change) => [said(change), change.rule && h("div.hint", h("code", change.rule))]),
    figure(t("Rows"), ({ rows }) => (rows == null ? DASH : count(rows))),
  ];
  return panel(
    t("Update {0} since training", update.number),
    tiles([
      ...metricsIn(metrics).slice(0, 2).map(metric),
      [
        t("New rows"),
        count(update.rows),
        update.unlabelled_rows > 0 && t("{0} more without an outcome", count(update.unlabelled_rows)),
      ],
      [t("Weight of the earlier rows"), amount(update.keep)],
      update.flipped != null && [t("Answers changed"), percent(update.flipped)],
    ]),
    changes?.length > 0 && table(columns, changes),
  );
}
