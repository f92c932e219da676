// Learning from new loans: a dataset of the decision log, an update on it, and what that moved.

import { modelPage, path } from "../address.js";
import { get, getAll, may } from "../api.js";
import { updatePanel } from "../card/history.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count } from "../format.js";
import { t } from "../language.js";
import { datasetLinks, datasetOptions } from "../parts/datasets.js";
import { CHOOSE, field, form, numberIn, numberInput, select, submit } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { logFields, logOptions, maturityHint } from "../parts/log.js";
import { notice, warnings } from "../parts/notices.js";
import { resultOf, start } from "../parts/results.js";

export async function updateTab(card) {
  const work = draft("update", card.model);
  const chooser = async () =>
    select([CHOOSE, ...datasetOptions(await getAll("datasets"))], "", { required: true });
  const dataset = work.keep("dataset", await chooser());
  async function offer(id) {
    const chosen = dataset.value || id;
    fill(dataset, [...(await chooser()).options]).value = chosen;
  }
  const keep = work.keep("keep", numberInput({ min: 0, max: 1, placeholder: t("Automatic") }));
  const update = () =>
    start(work, path`models/${card.model}/update`, {
      dataset: dataset.value,
      keep: numberIn(keep),
    });
  const updating = form(
    update,
    h(
      "div.toolbar",
      field(t("New rows"), dataset),
      field(t("Weight of the earlier rows (0 to 1)"), keep),
      submit(t("Update the model"), { id: "update" }),
    ),
    hint(
      t(
        "Give only rows that it has not learned from. The new version keeps whatever still holds, and is not live.",
      ),
    ),
  );
  const hasItems = card.inputs.some(({ type, rules_only }) => type === "items" && !rules_only);
  const retraining = hint(
    t("A random forest, or a model that reads items, cannot be updated."),
    " ",
    t("Open a dataset, and train again from this version's settings."),
  );
  return [
    may("admin") && extracting(card, work, offer),
    panel(
      t("Update {0}", card.model),
      card.algorithm === "random_forest" || hasItems ? retraining : updating,
    ),
    resultOf(work, null, updated),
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
    return [notice("good", size, " ", datasetLinks(dataset)), warnings(notices)];
  }
  return panel(
    t("A dataset of the recorded decisions"),
    form(extract, controls),
    hint(maturityHint()),
    resultOf(work, null, made, "log"),
  );
}

async function updated({ model }) {
  const card = await get(path`models/${model}`);
  return [
    notice("good", t("Saved as"), " ", h("a", { href: modelPage(model, "compare") }, model)),
    warnings(card.warnings),
    updatePanel(card),
  ];
}
