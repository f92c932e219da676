// The API's codes in the reader's language. A code that is not listed is shown as it is.

import { t } from "./language.js";
import { badge } from "./parts/layout.js";

const named = (names) => (code) => names[code] ?? code;

/** Makes a function that shows a code as a badge, from each code's name and kind of badge. */
const badged = (codes) => (code) => badge(...(codes[code] ?? [code]));

export const DECISIONS = {
  approve: [t("Approve"), "good"],
  review: [t("Review"), "warn"],
  decline: [t("Decline"), "bad"],
};
export const decisionBadge = badged(DECISIONS);

export const statusBadge = badged({
  queued: [t("Queued"), "plain"],
  running: [t("Running"), "info"],
  succeeded: [t("Succeeded"), "good"],
  failed: [t("Failed"), "bad"],
  cancelled: [t("Cancelled"), "plain"],
});

export const driftBadge = badged({
  stable: [t("Stable"), "good"],
  too_few_rows: [t("Too few rows"), "plain"],
  moderate: [t("Moderate shift"), "warn"],
  major: [t("Major shift"), "bad"],
});

export const aliasName = named({ live: t("live") });
export const aliasBadge = (alias) => badge(aliasName(alias), alias === "live" ? "good" : "info");

export const ALGORITHMS = {
  cart: "CART",
  "c4.5": "C4.5",
  id3: "ID3",
  random_forest: t("Random forest"),
  gbdt: t("Gradient boosting"),
  scorecard: t("Scorecard"),
};

export const TYPES = { numeric: t("Number"), categorical: t("Category"), date: t("Date") };

export const DIRECTIONS = { increasing: t("Rises with it"), decreasing: t("Falls with it") };

export const DELIMITERS = {
  ",": t("Comma"),
  ";": t("Semicolon"),
  "\t": t("Tab"),
  "|": t("Vertical bar"),
  " ": t("Space"),
  "\x01": "Hive \\x01",
};

export const roleName = named({
  predict: t("may predict"),
  train: t("may train"),
  admin: t("may do everything"),
});

export const jobName = named({
  train: t("Training"),
  evaluate: t("Evaluation"),
  score: t("Scoring"),
  erase: t("Erasure"),
  update: t("Update"),
  performance: t("Live performance"),
  dataset: t("Dataset from the log"),
});

export const originName = named({
  trained: t("Trained"),
  revised: t("Revised"),
  updated: t("Updated"),
  imported: t("Imported"),
});

export const deciderName = named({
  cutoff: t("Cut-offs"),
  rule: t("A policy rule"),
  warning: t("A warning"),
});

export const stageName = named({
  queued: t("Waiting for a trainer"),
  starting: t("Starting"),
  reading: t("Reading the data"),
  preparing: t("Preparing the rows"),
  validating: t("Cross-validating"),
  training: t("Training"),
  assessing: t("Measuring"),
  scoring: t("Scoring"),
  measuring: t("Measuring"),
  storing: t("Saving"),
  erasing: t("Erasure"),
});

export const measuredOn = named({
  validation: t("validation rows"),
  cross_validation: t("cross-validation"),
  out_of_bag: t("out-of-bag rows"),
  training: t("training rows"),
  all: t("all rows"),
  dataset: t("the whole dataset"),
});

export const flagName = named({
  few_validation_rows: t("Too few validation rows to judge this rule."),
  rate_differs: t("Its outcomes in validation differ from those in training by more than chance."),
  reversed: t("In validation its bad rate is on the other side of the average."),
});

export const viaName = ({ via, instead_of }) =>
  ({
    missing: t("missing value"),
    special: t("special code"),
    unseen: t("new category"),
    surrogate: t("in place of {0}", instead_of),
    fractional: t("spread over branches"),
  })[via];

export const warningName = (code) => WARNINGS[code] ?? t("Note.");

const WARNINGS = {
  all_missing: t("Empty record."),
  answer_ignored: t("Earlier answers left out."),
  columns_gone: t("Columns gone."),
  copied_rows: t("Copied rows."),
  date_ignored: t("Dates left out."),
  edited: t("Edited."),
  empty_branch: t("Empty branch."),
  excluded_labels: t("Rows left out."),
  id_ignored: t("Ids left out."),
  in_sample_validation: t("Validated on training rows."),
  leakage: t("Possible leakage."),
  merged_levels: t("Spellings merged."),
  missing_target: t("Rows without an outcome."),
  mixed_column: t("Text among numbers."),
  new_rule_field: t("New field for a rule."),
  out_of_range: t("Out of range."),
  positive_class_assumed: t("Bad outcome assumed."),
  probable_date: t("Probably dates."),
  probable_special: t("Probably special codes."),
  rare_class: t("Rare class."),
  reason_contradicted: t("Reason text withheld."),
  repeated_id: t("Repeated ids."),
  rule_unknown: t("A rule could not be checked."),
  single_leaf: t("No split found."),
  unexpected_missing: t("Unexpected missing value."),
  unlabelled_differ: t("Rows without an outcome differ."),
  unseen_category: t("New category."),
  unseen_special: t("New special code."),
  unvalidated_leaves: t("Declining leaves not validated."),
};
