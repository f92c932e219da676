import { path } from "../address.js";
import { may } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { t } from "../language.js";
import { datasetName } from "../parts/datasets.js";
import { registerForm } from "../parts/folders.js";
import { disclosure, heading, panel } from "../parts/layout.js";
import { column, figure, listing } from "../parts/tables.js";
import { uploadForm } from "../parts/upload.js";

export async function datasetsPage() {
  const columns = [
    column(t("File"), (dataset) => h("a", { href: path`#/data/${dataset.id}` }, datasetName(dataset))),
    figure(t("Rows"), (dataset) => count(dataset.rows)),
    figure(t("Columns"), (dataset) => count(dataset.columns.length)),
    column(t("Uploaded"), (dataset) => h("span.unbroken", moment(dataset.created_at))),
    column(t("By"), (dataset) => dataset.created_by),
  ];
  return [
    heading(t("Data"), t("Upload a file, or open an earlier one, to train a model on it.")),
    panel(
      t("Upload a file"),
      uploadForm(),
      may("admin") && disclosure(t("Too large to upload? Register a folder"), registerForm()),
    ),
    panel(t("Datasets"), await listing(columns, "datasets", {}, t("No datasets yet."))),
  ];
}
