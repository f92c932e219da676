// The server's list of what differs between two versions, in the page's words.

import { h } from "../dom.js";
import { DASH, plainPercent } from "../format.js";
import { t } from "../language.js";
import { hint } from "../parts/layout.js";
import { column, table } from "../parts/tables.js";
import {
  actionBadge,
  ALGORITHMS,
  DIRECTIONS,
  IF_UNKNOWN,
  RISKIER_ENDS,
  TASKS,
  TYPES,
  unfamiliarName,
} from "../terms.js";

const SETTINGS = {
  algorithm: t("Algorithm"),
  task: t("It is"),
  target: t("Target"),
  classes: t("Class"),
  positive_class: t("Bad outcome"),
  n_trees: t("Trees"),
  n_leaves: t("Leaves"),
  exclude_labels: t("Labels left out"),
  weight: t("Weight column"),
  validation: t("Validation"),
  base_points: t("Base points"),
  learned: t("Fingerprint of what was learned"),
  review: t("Review"),
  decline: t("Decline"),
  grades: t("Grades"),
  unfamiliar: t("Unfamiliar records"),
  rules: t("Policy rules"),
  keep: t("Further fields recorded"),
  when: t("Test"),
  then: t("Decision"),
  unknown: t("If a value is missing"),
  input: t("Input"),
  rules_only: t("Rules only"),
  type: t("Type"),
  label: t("Shown as"),
  reason: t("Reason texts"),
  direction: t("Riskier end"),
  monotone: t("Risk"),
  mutable: t("Changeable"),
  range: t("Allowed range"),
  required: t("Required"),
  protected: t("Protected"),
  separator: t("Separator"),
  special: t("Special codes"),
  order: t("Order of levels"),
  case_sensitive: t("Case matters"),
  decimal: t("Decimal mark"),
  day_first: t("Day first"),
  first_year: t("Earliest two-digit year"),
  split: t("Branches"),
};

const FORMATS = {
  algorithm: (value) => ALGORITHMS[value],
  type: (value) => TYPES[value],
  monotone: (value) => DIRECTIONS[value],
  direction: (value) => RISKIER_ENDS[value],
  task: (value) => TASKS[value],
  review: plainPercent,
  decline: plainPercent,
  grades: (value) => Object.entries(value).map(([name, risk]) => h("div", `${name} ≥ ${plainPercent(risk)}`)),
  unfamiliar: unfamiliarName,
  then: actionBadge,
  unknown: (value) => IF_UNKNOWN[value],
  split: (conditions) => conditions.map((condition) => h("div", h("code", condition))),
};

/** The names of a parameter and of a scorecard's bin are shown as they are. */
const isVerbatim = ({ part }) => part === "params" || part === "table";

export function differencesTable({ model, against, items }) {
  if (!items.length) return hint(t("Their settings, policies and trees are all the same."));
  const side = (title, key) =>
    column(title, (item) =>
      item[key] == null ? DASH : ((!isVerbatim(item) && FORMATS[item.setting]) || plain)(item[key]),
    );
  return table(
    [
      column(t("Of"), (item) => h("strong", subject(item))),
      column(
        t("Setting"),
        (item) => (!isVerbatim(item) && SETTINGS[item.setting]) || h("code", item.setting),
      ),
      side(model, "model"),
      side(against, "against"),
    ],
    items,
  );
}

const subject = ({ part, name }) =>
  ({
    training: t("Model"),
    params: t("Parameters"),
    policy: t("Policy"),
    rule: `${t("Policy rule")} ${name}`,
    column: name,
    table: `${t("Points")}: ${name}`,
    node: t("Node {0}", name),
  })[part];

function plain(value) {
  if (typeof value === "boolean") return value ? t("Yes") : t("No");
  if (Array.isArray(value)) return value.map(plain).join(", ") || DASH;
  if (typeof value !== "object") return String(value);
  const given = Object.entries(value).filter(([, each]) => each != null);
  return given.map(([name, each]) => `${name}: ${plain(each)}`).join(" · ");
}
