// Reporting how loans turned out, and judging the live decisions by that.

import { modelPage, path } from "../address.js";
import { get, may, upload } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, score } from "../format.js";
import { t } from "../language.js";
import { field, fileInput, form, select, submit } from "../parts/forms.js";
import { empty, hint, panel, tiles } from "../parts/layout.js";
import { logFields, logOptions, maturityHint } from "../parts/log.js";
import { later, notice } from "../parts/notices.js";
import { resultOf, start } from "../parts/results.js";
import { vintages } from "../parts/vintages.js";
import { driftBadge } from "../terms.js";

const MOST_NAMED = 10;
const PERIODS = [
  ["day", t("Day")],
  ["week", t("Week")],
  ["month", t("Month")],
  ["quarter", t("Quarter")],
  ["year", t("Year")],
];

export const outcomesTab = (card) => [
  h("div.beside", panel(t("Report outcomes"), reporting(card)), panel(t("Drift"), driftSummary(card))),
  may("admin") ? measuring(card) : empty(t("Only an admin can judge the decisions by their outcomes.")),
];

function reporting(card) {
  const chooser = fileInput(t("File of outcomes"));
  const answer = h("div.stack", { role: "status" });
  async function send() {
    fill(answer);
    fill(answer, receipt(await upload(chooser.files[0], {}, null, path`models/${card.name}/outcomes`)));
  }
  return [
    form(send, h("div.row.upload", chooser, submit(t("Upload outcomes")))),
    hint(
      t(
        "A table with the columns reference and outcome, and perhaps observed_at and amount. You can send the whole loan book each time.",
      ),
    ),
    answer,
  ];
}

function receipt({ recorded, withdrawn, unknown, unknown_count, ignored_columns }) {
  const named = unknown.slice(0, MOST_NAMED).join(", ") + (unknown_count > MOST_NAMED ? ", …" : "");
  return [
    notice(recorded ? "good" : "warn", t("Outcomes recorded: {0}", count(recorded))),
    withdrawn > 0 && notice("warn", t("Of those, blank and so withdrawn: {0}", count(withdrawn))),
    unknown_count > 0 &&
      notice("warn", t("References with no decision: {0} ({1})", count(unknown_count), named)),
    ignored_columns.length > 0 &&
      notice("info", t("Columns that were not read: {0}", ignored_columns.join(", "))),
  ];
}

const driftSummary = (card) =>
  later(async () => {
    const { status, score: risk, inputs } = await get(path`models/${card.model}/drift`);
    if (status === "no_data") return hint(t("{0} has no recorded decisions to measure yet.", card.model));
    const tile = (name, shift) => shift && [`PSI · ${name}`, score(shift.psi), driftBadge(shift.verdict)];
    return [
      tiles([tile(t("Score"), risk), tile(inputs[0]?.name, inputs[0])]),
      h("a", { href: modelPage(card.model, "drift") }, t("See every input")),
    ];
  });

function measuring(card) {
  const work = draft("outcomes", card.name);
  const measure = (values) =>
    start(work, path`models/${card.name}/performance`, { ...logOptions(values), period: values.period });
  const controls = h(
    "div.toolbar",
    logFields(card, work),
    field(t("A vintage is a"), work.keep("period", select(PERIODS, "month", { name: "period" }))),
    submit(t("Measure"), { id: "measure" }),
  );
  return [
    panel(t("Live performance"), form(measure, controls), hint(maturityHint())),
    resultOf(work, t("Report the outcomes, then measure to see how each vintage has done."), vintages),
  ];
}
