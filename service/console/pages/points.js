// A scorecard's tables.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { hint, panel } from "../parts/layout.js";
import { column, figure, table } from "../parts/tables.js";

export function pointsTab({ scorecard: { base_points, tables } }) {
  const columns = [
    column(t("Bin"), ({ bin }) => h("code", bin)),
    figure(t("Points"), ({ points }) => points),
    figure(t("Training rows"), ({ rows }) => count(rows)),
    figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
  ];
  return [
    hint(
      t("A score is {0} plus the points of one bin from each table. A higher score is safer.", base_points),
    ),
    h(
      "div.halves",
      tables.map(({ feature, bins }) => panel(feature, table(columns, bins))),
    ),
  ];
}
