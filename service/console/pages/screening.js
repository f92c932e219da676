// Which of a dataset's columns tell good cases from bad.

import { path } from "../address.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, percent, score, signedScore } from "../format.js";
import { t } from "../language.js";
import { binChart } from "../parts/bins.js";
import { explored, questionPart } from "../parts/exploration.js";
import { button, form, submit } from "../parts/forms.js";
import { badge, hint, panel } from "../parts/layout.js";
import { downloads, resultOf, start } from "../parts/results.js";
import { column, figure, table } from "../parts/tables.js";

const FLAGS = {
  leakage: t("Possible leakage"),
  telling_nulls: t("Telling blanks"),
  chance: t("May be chance"),
  overfit: t("Overfit"),
  unstable: t("Unstable"),
};

export function screeningTab(dataset) {
  const [question, work] = [questionPart(dataset), draft("screening", dataset.id)];
  const screen = () => start(work, path`datasets/${dataset.id}/screen`, question.options());
  return [
    panel(null, form(screen, question.element, submit(t("Screen the columns"), { id: "screen" }))),
    resultOf(
      work,
      t("Choose the target and its bad outcome, to see which columns tell good from bad."),
      results,
    ),
  ];
}

function results(found, id) {
  const detail = h("section.panel.follows");
  const show = (feature) => fill(detail, bins(feature));
  const opener = (feature) =>
    button(feature.name, () => show(feature).scrollIntoView({ block: "nearest" }), { class: "link" });
  const columns = [
    column(t("Column"), (feature) => [
      opener(feature),
      feature.flags.map((flag) => h("div", badge(FLAGS[flag] ?? flag, "warn"))),
    ]),
    figure("IV", ({ iv }) => score(iv)),
    found.validation && figure(t("Held-out IV"), ({ validation }) => score(validation?.iv)),
    figure("KS", ({ ks }) => score(ks)),
    figure("PSI", ({ psi }) => score(psi)),
    figure(t("Missing"), ({ missing_rate }) => percent(missing_rate)),
  ];
  // A column of items gives way to its strongest items, if any is beyond luck.
  const features = found.features.flatMap((own) => (own.items?.length ? own.items : [own]));
  if (features.length) show(features[0]);
  return [
    panel(null, explored(found)),
    h(
      "div.halves",
      panel(
        t("Strength of each column"),
        table(columns, features),
        hint(
          t(
            "The information value (IV) is weak under 0.1, and strong from 0.3. Choose a name to see its bins.",
          ),
        ),
        downloads(id, "screening"),
      ),
      features.length > 0 && detail,
    ),
  ];
}

function bins({ name, bins: all, similar }) {
  const drawn = all.map(({ condition, hit_rate, bad_rate, validation }) => ({
    label: condition,
    share: hit_rate,
    bad_rate,
    validation: validation?.bad_rate,
  }));
  const columns = [
    column(t("Bin"), (bin) => all.indexOf(bin)),
    column(t("Condition"), ({ condition }) => h("code.wide", condition)),
    figure(t("Rows"), ({ rows }) => count(rows)),
    figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
    figure("WOE", ({ woe }) => signedScore(woe)),
  ];
  return [
    h("h2", name),
    binChart(name, drawn),
    table(columns, all),
    similar.length > 0 && hint(t("It nearly repeats: {0}", similar.join(", "))),
  ];
}
