// The validation report: one workbook for a committee or an auditor.

import { path } from "../address.js";
import { download, getAll } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { language, t } from "../language.js";
import { datasetName, datasetOptions } from "../parts/evaluation.js";
import { action, field, form, select, submit } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { resultOf, start } from "../parts/results.js";

export async function reportTab({ model, name, version, lineage }) {
  const [datasets, work] = [await getAll("datasets"), draft("report", model)];
  const own = [lineage.dataset].flat().map((wanted) => datasets.find(({ id }) => id === wanted));
  const ownIds = own.every(Boolean) ? own.map(({ id }) => id).join() : "";
  const sources = [
    ["", t("None: only what the version stores")],
    ...datasetOptions(datasets),
    ...(ownIds && own.length > 1 ? [[ownIds, own.map(datasetName).join(" + ")]] : []),
  ];
  const languages = Object.entries({ en: "English", zh: "中文" });
  function ready(_, id) {
    const save = () => download(path`jobs/${id}/output`, {}, `${name}-${version}.report.xlsx`);
    return panel(
      null,
      t("The report is ready."),
      action(t("Download the report"), save, { class: "primary" }),
    );
  }
  function write({ dataset, language }) {
    const request = { dataset: dataset.includes(",") ? dataset.split(",") : dataset || null, language };
    return start(work, path`models/${model}/report`, request);
  }
  const choices = h(
    "div.toolbar",
    field(t("Dataset"), select(sources, ownIds, { name: "dataset" })),
    field(t("Language"), select(languages, language, { name: "language" })),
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
