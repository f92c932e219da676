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

/** What a policy's rule can do. */
export const ACTIONS = { ...DECISIONS, watch: [t("Only watch"), "plain"] };
export const actionBadge = badged(ACTIONS);

export const IF_UNKNOWN = { review: t("Do not approve"), pass: t("Skip the rule") };

export const unfamiliarName = named({ review: t("Never approved"), score: t("Scored as usual") });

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

export const TASKS = { classification: t("A class"), regression: t("A number") };

export const TYPES = { numeric: t("Number"), categorical: t("Category"), date: t("Date"), items: t("Items") };

export const DIRECTIONS = { increasing: t("Rises with it"), decreasing: t("Falls with it") };

export const RISKIER_ENDS = { low: t("Riskier when low"), high: t("Riskier when high") };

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
  screen: t("Screening"),
  rules: t("Rule mining"),
  report: t("Validation report"),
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
  connecting: t("Connecting to the cluster"),
  preparing: t("Preparing the rows"),
  validating: t("Cross-validating"),
  training: t("Training"),
  assessing: t("Measuring"),
  scoring: t("Scoring"),
  measuring: t("Measuring"),
  storing: t("Saving"),
  screening: t("Screening"),
  mining: t("Rule mining"),
  choosing: t("Choosing rules"),
  erasing: t("Erasure"),
});

export const measuredOn = named({
  validation: t("validation rows"),
  cross_validation: t("cross-validation"),
  out_of_bag: t("out-of-bag rows"),
  training: t("training rows"),
  all: t("all rows"),
  dataset: t("the whole dataset"),
  decisions: t("recorded decisions"),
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

export const changeName = named({
  keep: t("Earlier rows"),
  regrown: t("Regrown"),
  split: t("New split"),
  pruned: t("Split dropped"),
  rate: t("Estimate moved"),
  effect: t("Effect moved"),
  added: t("Added"),
  held: t("Held"),
  levels: t("New categories"),
  range: t("Wider range"),
});
