// The validation report: one workbook for a committee or an auditor.

import { path } from "../address.js";
import { download, getAll } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { language, LANGUAGES, t } from "../language.js";
import { chosenDatasets, datasetOptions, ownDatasets } from "../parts/datasets.js";
import { action, field, form, select, submit } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { resultOf, start } from "../parts/results.js";

export async function reportTab({ model, name, version, lineage }) {
  const [datasets, work] = [await getAll("datasets"), draft("report", model)];
  const own = ownDatasets(lineage.dataset, datasets);
  const sources = [
    ["", t("None: only what the version stores")],
    ...datasetOptions(datasets),
    ...own.options,
  ];
  function ready(_, id) {
    const save = () => download(path`jobs/${id}/output`, {}, `${name}-${version}.report.xlsx`);
    return panel(
      null,
      t("The report is ready."),
      action(t("Download the report"), save, { class: "primary" }),
    );
  }
  const write = ({ dataset, language }) =>
    start(work, path`models/${model}/report`, { dataset: chosenDatasets(dataset) || null, language });
  const choices = h(
    "div.toolbar",
    field(t("Dataset"), select(sources, own.value, { name: "dataset" })),
    field(t("Language"), select(LANGUAGES, language, { name: "language" })),
    submit(t("Write the report")),
  );
  return [
    panel(
      t("Validation report"),
      hint(
        t("One Excel workbook with the version's data, settings, rules, performance, stability and reasons."),
      ),
      form(write, work.keepAll(choices)),
    ),
    resultOf(work, null, ready),
  ];
}
