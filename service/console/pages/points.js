// A scorecard's tables and charts, and edits to its bins.

import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, inputName, percent } from "../format.js";
import { t } from "../language.js";
import { binChart } from "../parts/bins.js";
import { meter } from "../parts/charts.js";
import { field, input, numberInput, select } from "../parts/forms.js";
import { disclosure, hint, panel } from "../parts/layout.js";
import { revise, trainingData } from "../parts/revision.js";
import { savingBar } from "../parts/saving.js";
import { column, figure, table } from "../parts/tables.js";

export async function pointsTab(card) {
  const { base_points, tables } = card.scorecard;
  const work = draft("bins", card.model);
  const points = tables.flatMap(({ bins }) => bins.map((bin) => bin.points));
  const range = [Math.max(0, ...points), Math.min(0, ...points)];
  const inputOf = ({ feature }) => card.inputs.find(({ name }) => name === feature);
  const data = await trainingData(card);
  const editors = data.refusal ? [] : tables.map((own) => editor(own, inputOf(own), work));
  function save() {
    const changes = { edits: editors.flatMap(({ edits }) => edits()), dataset: data.dataset() || undefined };
    return revise(card, changes, "points", {}, work);
  }
  return [
    hint(
      t("A score is {0} plus the points of one bin from each table. A higher score is safer.", base_points),
      data.refusal && [" ", data.refusal],
    ),
    h(
      "div.halves",
      tables.map((own, at) => panel(inputName(own), shown(own, range), editors[at]?.element)),
    ),
    savingBar(
      work,
      save,
      hint(t("Saving fits every table's points again on the training rows.")),
      data.element,
    ),
  ];
}

function shown({ feature, item, bins }, range) {
  const total = bins.reduce((sum, { rows }) => sum + rows, 0);
  const drawn = bins.map(({ bin, rows, bad_rate }) => ({ label: bin, share: rows / total, bad_rate }));
  const columns = [
    column(t("Bin"), (own) => bins.indexOf(own)),
    column(t("Condition"), ({ bin }) => h("code.wide", bin)),
    figure(t("Points"), ({ points }) =>
      h("div.measured.brief", meter(points, ...range, points < 0 ? "second" : "first"), points),
    ),
    figure(t("Rows"), ({ rows }) => count(rows)),
    figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
  ];
  return [binChart(inputName({ feature, item }), drawn), table(columns, bins)];
}

/** Where values have an order, a bin's top moves. Otherwise its levels do. */
function editor({ feature, item, ordinary_bins }, { type, order, levels }, work) {
  const isOrdered = type !== "categorical" || Boolean(order);
  const bins = Array.from({ length: ordinary_bins }, (_, bin) => bin);
  const binOptions = (wanted) => [["", t("No change")], ...wanted.map((bin) => [bin, t("Bin {0}", bin)])];
  const controls = [];
  function editing(key, label, control, editOf) {
    controls.push([work.keep(JSON.stringify([feature, item, ...key]), control), editOf]);
    return field(label, control);
  }
  function topOf() {
    if (type === "categorical") return select([["", t("No change")], ...levels.map((own) => [own, own])]);
    return type === "date" ? input({ type: "date" }) : numberInput({ placeholder: t("No change") });
  }
  const top = (bin) =>
    editing(["top", bin], t("Bin {0} ends at", bin), topOf(), (value) => ({
      bin,
      threshold: ["numeric", "items"].includes(type) ? Number(value) : value,
    }));
  const merge = (bin) => {
    const others = select(binOptions(isOrdered ? [bin + 1] : bins.slice(bin + 1)));
    return editing(["merge", bin], t("Merge bin {0} with", bin), others, (other) => ({
      bin,
      merge: Number(other),
    }));
  };
  const move = (level) =>
    editing(["level", level], t("Move {0} to", level), select(binOptions(bins)), (bin) => ({
      bin: Number(bin),
      levels: [level],
    }));
  const element = disclosure(
    t("Move or merge bins"),
    h(
      isOrdered ? "div.fields.pairs" : "div.fields",
      bins.slice(0, -1).map((bin) => [isOrdered && top(bin), merge(bin)]),
      !isOrdered && levels.map(move),
    ),
  );
  const edits = () =>
    controls
      .filter(([{ value }]) => value !== "")
      .map(([{ value }, editOf]) => ({ feature, item, ...editOf(value) }));
  element.open = edits().length > 0;
  return { element: controls.length > 0 && element, edits };
}
