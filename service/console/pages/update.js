// Learning from new loans: a dataset of the decision log, an update on it, and what that moved.

import { modelPage, path } from "../address.js";
import { get, getAll, may } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { datasetLinks, datasetOptions } from "../parts/evaluation.js";
import { field, form, numberIn, numberInput, select, submit } from "../parts/forms.js";
import { hint, panel, tiles } from "../parts/layout.js";
import { logFields, logOptions, maturityHint } from "../parts/log.js";
import { metricsIn } from "../parts/metrics.js";
import { notice, said, warnings } from "../parts/notices.js";
import { resultOf, start } from "../parts/results.js";
import { column, table } from "../parts/tables.js";
import { changeName } from "../terms.js";

export async function updateTab(card) {
  const work = draft("update", card.model);
  const chooser = async () =>
    select([["", t("Choose…")], ...datasetOptions(await getAll("datasets"))], "", { required: true });
  const dataset = work.keep("dataset", await chooser());
  async function offer(id) {
    const chosen = dataset.value || id;
    fill(dataset, [...(await chooser()).options]).value = chosen;
  }
  const keep = work.keep("keep", numberInput({ min: 0, max: 100, placeholder: t("Automatic") }));
  const update = () =>
    start(work, path`models/${card.model}/update`, {
      dataset: dataset.value,
      keep: numberIn(keep) && numberIn(keep) / 100,
    });
  const updating = form(
    update,
    h(
      "div.toolbar",
      field(t("New rows"), dataset),
      field(t("Weight of the earlier rows (%)"), keep),
      submit(t("Update the model"), { id: "update" }),
    ),
    hint(
      t(
        "Give only rows that it has not learned from. The new version keeps whatever still holds, and is not live.",
      ),
    ),
  );
  const retraining = hint(
    t("A random forest cannot be updated. Open a dataset, and train it again from this version's settings."),
  );
  return [
    card.update && card.changes && whatMoved(card),
    may("admin") && extracting(card, work, offer),
    panel(t("Update {0}", card.model), card.algorithm === "random_forest" ? retraining : updating),
    resultOf(work, null, async ({ model }) => [
      notice("good", t("Saved as"), " ", h("a", { href: modelPage(model, "compare") }, model)),
      whatMoved(await get(path`models/${model}`)),
    ]),
  ];
}

function extracting(card, work, onMade) {
  const extract = (values) => start(work, path`models/${card.name}/datasets`, logOptions(values), "log");
  const controls = h(
    "div.toolbar",
    logFields(card, work),
    h("button", { id: "extract" }, t("Make a dataset")),
  );
  async function made({ dataset, rows, unlabelled_rows, warnings: notices }) {
    await onMade(dataset);
    const size = t("Rows: {0}. Without an outcome: {1}.", count(rows), count(unlabelled_rows));
    return [notice("good", size, " ", datasetLinks(dataset, "a")), warnings(notices)];
  }
  return panel(
    t("A dataset of the recorded decisions"),
    form(extract, controls),
    hint(maturityHint()),
    resultOf(work, null, made, "log"),
  );
}

function whatMoved({ model, update, changes, metrics, warnings: notices }) {
  const tile = ({ key, name, format }) => [
    name,
    format(metrics[key]),
    t("Before: {0}", format(update.previous_metrics[key])),
  ];
  const columns = [
    column(t("Change"), ({ kind }) => h("span.unbroken", changeName(kind))),
    column(t("What and why"), (change) => [said(change), change.rule && h("code.wide.muted", change.rule)]),
  ];
  return panel(
    t("What moved in {0}", model),
    tiles([
      [t("New rows"), count(update.rows)],
      [t("Weight of the earlier rows"), percent(update.keep)],
      update.flipped != null && [t("Answers that changed"), percent(update.flipped)],
      ...metricsIn(metrics).slice(0, 2).map(tile),
    ]),
    warnings(notices),
    table(columns, changes),
  );
}
