// What a policy would earn, and the cut-off that would earn most.

import { h } from "../dom.js";
import { amount, compact, finePercent, percent } from "../format.js";
import { t } from "../language.js";
import { plot, shareAxis } from "../parts/charts.js";
import { button, field, numberIn, numberInput, select } from "../parts/forms.js";
import { hint, tiles } from "../parts/layout.js";

/** Lists the columns that could hold a loan's amount: numbers, but for whytree's own. */
function amounts({ columns, warnings, not_inputs }) {
  const others = warnings.filter(({ code }) => code === "answer_ignored").map(({ feature }) => feature);
  // The log's own columns come first, and have a prefix where a recorded field has their name.
  for (const own of ["reference", "risk"])
    others.push(not_inputs.find((name) => name.replace(/^(whytree_)+/, "") === own));
  return columns
    .filter(({ name, type }) => type === "numeric" && !others.includes(name))
    .map(({ name }) => name);
}

export function payoffsPart(dataset, work) {
  const gain = work.keep("gain", numberInput({ min: 0 }));
  const loss = work.keep("loss", numberInput({ min: 0 }));
  const units = [
    ["", t("Each loan")],
    ...amounts(dataset).map((name) => [name, t("Each unit of {0}", name)]),
  ];
  const unit = work.keep("amount", select(units));
  return {
    element: h(
      "div.fields",
      field(t("A good loan earns"), gain),
      field(t("A bad loan loses"), loss),
      field(t("Counted for"), unit),
    ),
    options: () =>
      numberIn(gain) != null && numberIn(loss) != null
        ? { profit: { good: numberIn(gain), bad: -Math.abs(numberIn(loss)) }, amount: unit.value || null }
        : null,
  };
}

export function profitView({ current, best, best_cutoff, held_out, break_even, cutoffs }, isSet, onUse) {
  const points = cutoffs.map((at) => [at.approval_rate, at.profit]);
  const profits = points.map(([, profit]) => profit);
  const y = { title: t("Profit"), least: Math.min(0, ...profits), most: Math.max(0, best), format: compact };
  const peak = cutoffs.find(({ cutoff }) => cutoff === best_cutoff);
  const where = best_cutoff == null ? t("At any risk") : t("Below a risk of {0}", finePercent(best_cutoff));
  return h(
    "div.halves",
    h(
      "div.stack",
      tiles([
        isSet && [t("Profit of this policy"), amount(current)],
        [t("At the best cut-off"), amount(best), where],
        held_out != null && [t("To expect of it"), amount(held_out), t("On rows that did not choose it")],
      ]),
      hint(
        t(
          "A profit is the sum over the approved rows that have an outcome. Loans break even at a bad rate of {0}.",
          percent(break_even),
        ),
      ),
      button(t("Use the best cut-off"), () => onUse(best_cutoff)),
    ),
    plot({ label: t("Profit"), x: shareAxis(t("Approval rate")), y, height: 260 }, ({ line, dot }) => [
      line("first", points),
      dot(peak.approval_rate, best, where),
    ]),
  );
}
