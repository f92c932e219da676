// Choosing the review and decline cut-offs on the approval curve.

import { fill, h } from "../dom.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { plot, shareAxis } from "../parts/charts.js";
import { evaluated } from "../parts/evaluation.js";
import { action, field, numberIn, numberInput } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { revise } from "../parts/revision.js";
import { column, figure, table } from "../parts/tables.js";
import { decisionBadge, DECISIONS } from "../terms.js";

export const cutoffsTab = (card, { dataset }) =>
  evaluated(card, { dataset }, (evaluation) => chooser(card, evaluation, dataset));

function chooser(card, { cutoffs: curve, decisions, rules }, dataset) {
  const [chart, effects] = [h("div"), h("div", { "aria-live": "polite" })];
  const review = cutoff(t("Review from a risk of (%)"), curve, card.policy?.review, () =>
    changed(review, decline),
  );
  const decline = cutoff(t("Decline from a risk of (%)"), curve, card.policy?.decline, () =>
    changed(decline, review),
  );
  /** A cut-off that passes the other takes it along. */
  function changed(moved, other) {
    if (review.risk != null && decline.risk != null && review.risk > decline.risk) other.show(moved.risk);
    draw();
  }
  function onPick(rate) {
    const distance = (point) => Math.abs(point.approval_rate - rate);
    const at = curve.reduce(
      (best, point, index) => (distance(point) < distance(curve[best]) ? index : best),
      0,
    );
    const unset = [decline, review].find(({ risk }) => risk == null);
    const [toReview, toDecline] = [distance(review.point()), distance(decline.point())];
    const isReview = toReview < toDecline || (toReview === toDecline && rate < review.point().approval_rate);
    (unset ?? (isReview ? review : decline)).moveTo(at);
  }
  function draw() {
    const zones = zonesOf([
      curve[0],
      (review.risk == null ? decline : review).point(),
      decline.point(),
      curve.at(-1),
    ]);
    fill(chart, approvalCurve(curve, zones, onPick));
    fill(effects, outcomes(zones));
  }
  draw();
  async function save() {
    const policy = { review: review.risk, decline: decline.risk }; // The server keeps the rest.
    if (review.isValid() && decline.isValid()) await revise(card, { policy }, "cutoffs", { dataset });
  }
  // This is no form, because Enter after a number must show its effect, not make a version.
  const saving = action(t("Save as a new version"), save, { class: "primary" });
  const rough = card.policy?.rules
    ? t("Read off the curve, before the policy's rules, and before unfamiliar records are sent to review.")
    : t("Read off the curve, before unfamiliar records are sent to review.");
  return [
    h(
      "div.beside",
      panel(
        t("Approval curve"),
        chart,
        hint(t("Click the curve, move a slider or type a risk. A blank means no such cut-off.")),
      ),
      panel(null, review.element, decline.element, effects, hint(rough), saving),
    ),
    decisions &&
      panel(
        rules?.length
          ? t("With the saved cut-offs and rules of {0}", card.model)
          : t("With the saved cut-offs of {0}", card.model),
        outcomes(Object.entries(decisions).map(([decision, rows]) => ({ decision, ...rows }))),
      ),
  ];
}

/** Makes the controls for one cut-off: a number to type, and a slider along the curve's points. */
function cutoff(label, curve, initial, onChange) {
  const typed = numberInput({ min: 0, max: 100, placeholder: t("None") });
  const slider = h("input", {
    type: "range",
    min: 0,
    max: curve.length - 1,
    "aria-label": t("{0}, along the curve", label),
  });
  const index = () =>
    curve.findIndex((point) => point.cutoff == null || (self.risk != null && point.cutoff >= self.risk));
  const self = {
    element: h("div.stack.tight", field(label, typed), slider),
    isValid: () => typed.reportValidity(),
    point: () => curve[index()],
    show(risk) {
      self.risk = risk;
      typed.value = risk == null ? "" : tidy(risk * 100);
      slider.value = index();
      slider.ariaValueText = risk == null ? t("None") : `${typed.value}%`;
    },
    moveTo(at) {
      self.show(roundCutoff(curve[at - 1]?.cutoff ?? -1, curve[at].cutoff));
      onChange();
    },
  };
  typed.addEventListener("change", () => {
    if (!self.isValid()) return;
    self.show(numberIn(typed) == null ? null : tidy(numberIn(typed) / 100));
    onChange();
  });
  slider.addEventListener("input", () => self.moveTo(slider.valueAsNumber));
  self.show(initial ?? null);
  return self;
}

const tidy = (value) => Number(value.toPrecision(15));

/** Gives a short number that is at most `risk`, and still above the point before it. */
function roundCutoff(before, risk) {
  if (risk == null) return null;
  const rounded = Array.from({ length: 12 }, (_, at) => Math.floor(risk * 10 ** (at + 3)) / 10 ** (at + 3));
  return rounded.find((value) => before < value && value <= risk) ?? risk;
}

/** Summarises the three decisions, from the four points of the curve that bound them. */
function zonesOf(bounds) {
  const bad = (point) => point.approval_rate * (point.bad_rate ?? 0);
  return Object.keys(DECISIONS).map((decision, at) => {
    const [from, to] = bounds.slice(at);
    const share = to.approval_rate - from.approval_rate;
    return { decision, from, to, share, bad_rate: share ? Math.max(bad(to) - bad(from), 0) / share : null };
  });
}

function approvalCurve(curve, zones, onPick) {
  const points = curve.filter((at) => at.bad_rate != null).map((at) => [at.approval_rate, at.bad_rate]);
  const y = shareAxis(t("Bad rate among the approved"), Math.max(...points.map(([, rate]) => rate)));
  const axes = {
    label: t("Approval curve"),
    x: shareAxis(t("Approval rate")),
    y,
    width: 800,
    height: 380,
    onPick,
  };
  return plot(axes, ({ line, dot, zone }) => [
    zones.map(({ decision, from, to }) =>
      zone(DECISIONS[decision][1], from.approval_rate, to.approval_rate, DECISIONS[decision][0]),
    ),
    line("first", points),
    zones.slice(1).map(({ from, share }) => share > 0 && dot(from.approval_rate, from.bad_rate ?? 0)),
  ]);
}

const outcomes = (sets) =>
  table(
    [
      column(t("Decision"), ({ decision }) => decisionBadge(decision)),
      "rows" in sets[0] && figure(t("Rows"), ({ rows }) => count(rows)),
      figure(t("Share"), ({ share }) => percent(share)),
      figure(t("Bad rate"), ({ bad_rate }) => percent(bad_rate)),
    ],
    sets,
  );
