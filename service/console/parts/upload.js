// The form that uploads a file, with the options that override how it is read.

import { go, path, visit } from "../address.js";
import { upload } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { DELIMITERS } from "../terms.js";
import { field, fileInput, form, input, numberInput, select, submit } from "./forms.js";
import { disclosure, hint } from "./layout.js";

const FORMATS = ["csv", "xlsx", "xls", "parquet", "json", "jsonl", "sas7bdat", "libsvm"];

const files = new Map(); // By dataset, so that a file can be read again without being chosen again.

/** With a dataset, the form is for reading its file in another way. */
export function uploadForm(dataset) {
  const work = draft("reading", dataset?.id);
  const onchange = () => files.set(dataset?.id, chooser.files[0]);
  const chooser = fileInput(t("File"), { onchange });
  if (files.get(dataset?.id)) chooser.files = listOf(files.get(dataset?.id));
  const bar = h("progress", { hidden: true, "aria-label": t("Progress") });
  // Once the file is sent, the server reads it for a time that is not known.
  const onProgress = (done) => (done < 1 ? (bar.value = done) : bar.removeAttribute("value"));
  async function send(options) {
    const [isCurrent, [file]] = [visit(), chooser.files];
    bar.hidden = false;
    const { id } = await upload(file, options, onProgress).finally(() => (bar.hidden = true));
    files.set(id, file).delete(undefined);
    draft("reading", id).copyFrom(work);
    if (dataset) draft("training", id).copyFrom(draft("training", dataset.id));
    else work.clear();
    if (isCurrent()) go(path`#/data/${id}`);
  }
  const options = work.keepAll(readingOptions());
  return form(
    send,
    h("div.row.upload", chooser, submit(dataset ? t("Read again") : t("Upload"))),
    bar,
    dataset
      ? options
      : [
          hint(
            t(
              "CSV, Excel, Parquet, JSON, SAS or libsvm, with a row for each case and a column for its outcome.",
            ),
          ),
          Object.assign(disclosure(t("Reading options"), options), { open: !work.isEmpty }),
        ],
  );
}

function listOf(file) {
  const transfer = new DataTransfer();
  transfer.items.add(file);
  return transfer.files;
}

function readingOptions() {
  const placeholder = t("Automatic");
  const choice = (name, options) => select([["", placeholder], ...options], "", { name });
  return h(
    "div.fields",
    field(
      t("Format"),
      choice(
        "format",
        FORMATS.map((format) => [format, format.toUpperCase()]),
      ),
    ),
    field(t("Encoding"), input({ name: "encoding", placeholder })),
    field(t("Delimiter"), choice("delimiter", Object.entries(DELIMITERS))),
    field(t("Header line"), numberInput({ name: "header_line", min: 0, step: 1, placeholder })),
    field(t("Missing marker"), input({ name: "missing" })),
    field(t("Sheet"), input({ name: "sheet", placeholder })),
    field(
      t("Decimal mark"),
      choice("decimal", [
        [".", "1234.5"],
        [",", "1234,5"],
      ]),
    ),
    field(
      t("Dates"),
      choice("day_first", [
        ["true", t("Day first")],
        ["false", t("Month first")],
      ]),
    ),
  );
}
