// How a file was read, and the form that trains a model on it.

import { go, path } from "../address.js";
import { get, remove } from "../api.js";
import { count, moment } from "../format.js";
import { t } from "../language.js";
import { datasetName, isUpload } from "../parts/datasets.js";
import { folderFacts } from "../parts/folders.js";
import { button, confirmation } from "../parts/forms.js";
import { disclosure, heading, hint, panel, tiles } from "../parts/layout.js";
import { warnings } from "../parts/notices.js";
import { tabsOf } from "../parts/tabs.js";
import { uploadForm } from "../parts/upload.js";
import { DELIMITERS } from "../terms.js";
import { trainingForm } from "../training/form.js";
import { miningTab } from "./mining.js";
import { screeningTab } from "./screening.js";

// A tab's `show` gets the dataset and the address's query.
const GROUPS = [
  { name: "train", title: t("Train a model"), tabs: [{ name: "train", show: trainingTab }] },
  {
    name: "explore",
    title: t("Explore"),
    tabs: [
      { name: "screening", title: t("Screening"), show: screeningTab, fits: isUpload },
      { name: "mining", title: t("Rule mining"), show: miningTab, fits: isUpload },
    ],
  },
];

export async function datasetPage(query, id, name) {
  const dataset = await get(path`datasets/${id}`);
  const { open, links } = tabsOf(GROUPS, dataset, name, (tab) => path`#/data/${id}/${tab}`);
  const uploaded = `${moment(dataset.created_at)} · ${dataset.created_by}`;
  return [
    heading(
      datasetName(dataset),
      uploaded,
      button(t("Delete"), () => erase(dataset)),
    ),
    links,
    await open.show(dataset, query),
  ];
}

async function trainingTab(dataset, query) {
  return [
    panel(
      t("How it was read"),
      dataset.location ? folderFacts(dataset) : reading(dataset),
      warnings(dataset.warnings),
      isUpload(dataset) && disclosure(t("Read it differently"), uploadForm(dataset)),
    ),
    await trainingForm(dataset, query),
  ];
}

function reading({ rows, columns, reading: read }) {
  return tiles([
    [t("Rows"), count(rows), read.empty_rows > 0 && t("{0} empty rows skipped", count(read.empty_rows))],
    [t("Columns"), count(columns.length)],
    [t("Format"), read.format.toUpperCase(), read.compression],
    [t("Encoding"), read.encoding?.toUpperCase()],
    [t("Delimiter"), DELIMITERS[read.delimiter]],
    [t("Sheet"), read.sheet, read.sheets?.length > 1 && read.sheets.join(", ")],
    [t("Header line"), read.header_line === 0 ? t("None") : read.header_line],
    [t("Other header rows"), read.extra_header_rows > 0 && t("Skipped")],
    [t("Notes below the table"), read.footer_rows > 0 && t("Skipped")],
    [t("Row of totals"), read.total_row && t("Skipped")],
    [t("Decimal mark"), read.decimal && `1234${read.decimal}5`],
    [t("Dates"), read.day_first != null && (read.day_first ? t("Day first") : t("Month first"))],
  ]);
}

function erase(dataset) {
  confirmation(
    t("Delete {0}?", datasetName(dataset)),
    t("Delete"),
    () => remove(path`datasets/${dataset.id}`).then(() => go("#/data")),
    hint(
      dataset.location
        ? t("Its files are not touched, and the models trained on it stay.")
        : t("Its rows are erased. The models trained on it stay, but their trees can no longer be edited."),
    ),
  );
}
