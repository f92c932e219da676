// Datasets that stay where they are, as folders of Parquet files.

import { go, path, visit, withQuery } from "../address.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { bytes, count } from "../format.js";
import { t } from "../language.js";
import { field, form, input, submit } from "./forms.js";
import { hint, tiles } from "./layout.js";

export const locationInput = (placeholder) =>
  input({ required: true, class: "location", spellcheck: "false", placeholder });

export function registerForm() {
  const work = draft("folder");
  const location = work.keep("location", locationInput("s3://bucket/loans"));
  async function register() {
    const isCurrent = visit();
    const { id } = await post(withQuery("datasets", { location: location.value.trim() }));
    work.clear();
    if (isCurrent()) go(path`#/data/${id}`);
  }
  return form(
    register,
    h("div.toolbar", field(t("Location"), location), submit(t("Register"))),
    hint(
      t(
        "A folder of Parquet files under WHYTREE_DATA_ROOTS. It stays where it is, and its jobs run on a Dask cluster.",
      ),
    ),
  );
}

export const folderFacts = ({ rows, columns, files, size, profiled_rows }) => [
  tiles([
    [t("Rows"), count(rows)],
    [t("Columns"), count(columns.length)],
    [t("Files"), count(files)],
    [t("Size"), bytes(size)],
  ]),
  hint(
    t("If its files change, register it again."),
    " ",
    profiled_rows < rows && t("The counts below are of a sample of {0} rows.", count(profiled_rows)),
  ),
];
