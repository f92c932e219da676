// Answering for every row of a file.

import { ask, path, visit } from "../address.js";
import { getAll, may, upload } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { count } from "../format.js";
import { language, LANGUAGES, t } from "../language.js";
import { columnChoice } from "../parts/columns.js";
import { datasetLinks, datasetName, datasetOptions } from "../parts/datasets.js";
import { locationInput } from "../parts/folders.js";
import { CHOOSE, field, fileInput, form, select, submit } from "../parts/forms.js";
import { facts, hint, panel, tiles } from "../parts/layout.js";
import { notice, warnings } from "../parts/notices.js";
import { downloads, resultOf, start } from "../parts/results.js";

export async function scoringTab(card, query) {
  const [datasets, work] = [await getAll("datasets"), draft("scoring", card.model)];
  const dataset = datasets.find(({ id }) => id === (query.dataset ?? work.get("dataset")));
  function choose(id) {
    work.set("dataset", id);
    ask({ dataset: id });
  }
  const chooser = fileInput(t("File"));
  async function send() {
    const isCurrent = visit();
    const { id } = await upload(chooser.files[0]);
    if (isCurrent()) choose(id);
  }
  const options = [CHOOSE, ...datasetOptions(datasets, { withFolders: may("admin") })];
  const stored = select(options, dataset?.id, { id: "stored", onchange: () => choose(stored.value) });
  return [
    panel(
      t("1. Choose the rows"),
      form(send, h("div.row.upload", chooser, submit(t("Upload")))),
      hint(
        t(
          "A row for each case, and a column for each input. No outcome is needed, and no decision is recorded.",
        ),
      ),
      datasets.length > 0 && h("div.toolbar", field(t("Or a dataset that is here"), stored)),
    ),
    dataset && scoring(card, dataset),
  ];
}

function scoring(card, dataset) {
  const work = draft("scoring", card.model, dataset.id);
  const isId = ({ name, distinct }) =>
    distinct === (dataset.profiled_rows ?? dataset.rows) && !card.inputs.some((own) => own.name === name);
  const kept = columnChoice(t("Columns to copy into the result"), dataset.columns, work, isId);
  const texts = work.keep("language", select(LANGUAGES, language));
  const output = dataset.location && work.keep("output", locationInput(`${dataset.location}-scores`));
  const score = () =>
    start(work, path`models/${card.model}/score`, {
      dataset: dataset.id,
      keep: kept.names(),
      reason_texts: true,
      language: texts.value,
      output: output?.value.trim(),
    });
  const name = `${datasetName(dataset).replace(/\.\w+$/, "")}-${card.model.replace(":", "-")}`;
  return [
    panel(
      t("2. Score {0}", datasetName(dataset)),
      h("p", t("Rows: {0}", count(dataset.rows)), " · ", datasetLinks(dataset.id)),
      warnings(dataset.warnings.filter(({ code }) => !code.endsWith("_ignored"))),
      form(
        score,
        kept.element,
        h(
          "div.toolbar",
          field(t("Language of the reasons"), texts),
          output && field(t("New folder for the result"), output),
          submit(t("Score the rows"), { id: "score" }),
        ),
      ),
    ),
    resultOf(work, null, ({ model, rows, errors, output: written }, id) =>
      panel(
        dataset.location ? t("3. The result") : t("3. Download"),
        tiles([
          [t("Rows"), count(rows)],
          [t("Not scored"), count(errors)],
          [t("Version"), model],
        ]),
        errors > 0 && notice("warn", t("Some rows could not be read. The file's error column says why.")),
        dataset.location ? facts([[t("Location"), h("code", written)]]) : downloads(id, name),
      ),
    ),
  ];
}
