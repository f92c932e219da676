// How far recent records have moved from the training rows.

import { ask, path } from "../address.js";
import { get, getAll } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { amount, count, percent, score } from "../format.js";
import { t } from "../language.js";
import { meter } from "../parts/charts.js";
import { datasetOptions } from "../parts/datasets.js";
import { button, field, form, periodFields, periodOf, select } from "../parts/forms.js";
import { empty, hint, panel, tiles } from "../parts/layout.js";
import { later, notice, said } from "../parts/notices.js";
import { column, figure, table } from "../parts/tables.js";
import { driftBadge } from "../terms.js";

export async function driftTab(card, query) {
  const sources = [["", t("Recorded decisions")], ...datasetOptions(await getAll("datasets"))];
  const work = draft("drift", card.model, query);
  const source = work.keep(
    "dataset",
    select(sources, query.dataset, { name: "dataset", onchange: () => showPeriod() }),
  );
  const [period, days] = [h("div.contents"), periodFields(query).map((day) => work.keepAll(day))];
  function measure(values) {
    work.clear(); // The address now holds what was typed.
    ask(values);
  }
  const showPeriod = () => fill(period, !source.value && days);
  showPeriod();
  const asked = query.dataset ? { dataset: query.dataset } : periodOf(query);
  return [
    form(
      measure,
      h(
        "div.toolbar",
        field(t("Compare the training rows with"), source),
        period,
        h("button", { id: "measure" }, t("Measure")),
      ),
    ),
    later(async () => report(await get(path`models/${card.model}/drift`, asked))),
  ];
}

function report(drift) {
  const { status, rows, unreadable_rows, score: scores, leaves, inputs } = drift;
  const leftOut = [
    drift.detail && notice("info", said(drift)),
    unreadable_rows > 0 &&
      notice("warn", t("Rows left out, for a value that its input cannot take: {0}", count(unreadable_rows))),
  ];
  if (status === "no_data")
    return [
      leftOut,
      empty(t("A prediction is recorded when its caller sends a reference. Or choose a dataset above.")),
    ];
  const detail = h("section.panel.follows");
  const show = (name, { bins, items }) =>
    fill(
      detail,
      h("h2", name),
      items && [itemShifts(items), h("h3", t("Items in a record"))],
      distribution(bins),
    );
  const opener = (name, shift) =>
    button(name, () => show(name, shift).scrollIntoView({ block: "nearest" }), { class: "link" });
  const tile = (name, shift) =>
    shift && [["PSI · ", opener(name, shift)], score(shift.psi), driftBadge(shift.verdict)];
  const columns = [
    column(t("Input"), (input) => [opener(input.name, input), !input.used && h("div.hint", t("Not used"))]),
    figure("PSI", ({ psi }) => score(psi)),
    column(t("Verdict"), ({ verdict }) => driftBadge(verdict)),
    figure(t("Missing"), (input) =>
      h("span.unbroken", `${percent(input.training_missing_rate)} → ${percent(input.missing_rate)}`),
    ),
    figure(t("Unseen"), ({ unseen_rate }) => percent(unseen_rate)),
  ];
  show(inputs[0].name, inputs[0]);
  return [
    leftOut,
    panel(
      null,
      tiles([[t("Rows"), count(rows)], tile(t("Score"), scores), tile(t("Leaves"), leaves)]),
      hint(
        t(
          "The population stability index (PSI) is stable under 0.1, and a major shift from 0.25. Choose a name to see its distribution.",
        ),
      ),
    ),
    h("div.halves", panel(t("Inputs"), table(columns, inputs)), detail),
  ];
}

const itemShifts = ({ tested, shifted, training_mean, mean, largest }) => [
  hint(
    t("{0} of the {1} items that the model tests have shifted.", count(shifted), count(tested)),
    " ",
    t("A record has {0} of them on average, against {1} in training.", amount(mean), amount(training_mean)),
  ),
  largest.length > 0 &&
    table(
      [
        column(t("Item"), ({ item }) => item),
        figure(t("Records that have it"), ({ training, current }) =>
          h("span.unbroken", `${percent(training)} → ${percent(current)}`),
        ),
        figure("PSI", ({ psi }) => score(psi)),
        column(t("Verdict"), ({ verdict }) => driftBadge(verdict)),
      ],
      largest,
    ),
];

const OTHER_BINS = new Map([
  ["(missing)", t("(missing)")],
  ["(other)", t("(other)")],
  ["(unseen)", t("(unseen)")],
]);

const binName = (label) =>
  OTHER_BINS.get(label) ?? label.replace(/^node (\d+)$/, (_, node) => t("Node {0}", node));

function distribution(bins) {
  const most = Math.max(...bins.flatMap(({ training, current }) => [training, current]));
  const share = (value, kind) => h("div.measured", meter(value, most, 0, kind), percent(value));
  return table(
    [
      column(t("Values"), ({ label }) => binName(label)),
      column(t("Training"), ({ training }) => share(training, "guide")),
      column(t("Now"), ({ current }) => share(current, "first")),
    ],
    bins,
  );
}
