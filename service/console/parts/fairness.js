// How decisions fall on the groups of each protected column.

import { h } from "../dom.js";
import { count, inputName, literal, percent, score } from "../format.js";
import { t } from "../language.js";
import { hint, panel } from "./layout.js";
import { said } from "./notices.js";
import { column, figure, table } from "./tables.js";

export const fairnessPanels = (entries) =>
  entries.map((entry) =>
    panel(t("Fairness by {0}", entry.column), entry.groups.length ? measured(entry) : hint(said(entry))),
  );

function measured({ groups, proxies }) {
  const impact = ({ impact_ratio, intervals: { impact_ratio: range } }) => [
    score(impact_ratio),
    range && h("div.hint.unbroken", `${score(range.low)} – ${score(range.high)}`),
  ];
  const columns = [
    column(t("Group"), ({ value }) => h("span.unbroken", literal(value))),
    figure(t("Rows"), ({ rows }) => count(rows)),
    figure(t("Approval rate"), ({ approval_rate }) => percent(approval_rate)),
    figure(t("Impact ratio"), impact),
    figure(t("Good, not approved"), (group) => percent(group.false_positive_rate)),
    figure(t("Bad, approved"), (group) => percent(group.false_negative_rate)),
    figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
    figure(t("Model's risk"), ({ mean_risk }) => percent(mean_risk)),
  ];
  const names = proxies.map((own) => `${inputName(own)} (AUC ${score(own.auc)})`);
  return [
    table(columns, groups),
    names.length > 0 && h("p", t("Inputs that stand in for it: {0}", names.join(", "))),
    hint(
      t(
        "The impact ratio is a group's approval rate over that of the best-approved group, with its 95% interval. Under 0.8 calls for a closer look. It is no legal finding.",
      ),
    ),
  ];
}
