// What each of a policy's rules catches.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { actionBadge } from "../terms.js";
import { hint } from "./layout.js";
import { column, figure, table } from "./tables.js";

export const funnel = (rules) => [
  table(
    [
      column(t("Rule name"), ({ id }) => h("span.unbroken", id)),
      column(t("Then"), ({ then }) => actionBadge(then)),
      figure(t("Hits"), ({ rows }) => count(rows)),
      figure(t("Share"), ({ share }) => percent(share)),
      figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
      figure(t("Hits alone"), ({ only }) => count(only.rows)),
      figure(t("Their bad rate"), ({ only }) => percent(only.bad_rate)),
      rules.some((rule) => rule.unknown_rows) &&
        figure(t("Value missing"), (rule) => count(rule.unknown_rows)),
    ],
    rules,
  ),
  hint(t("A hit is alone if no other deciding rule has it.")),
];
