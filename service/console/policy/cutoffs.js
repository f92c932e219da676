// Choosing the review and decline cut-offs on the approval curve. Neither ever moves the other.

import { fill, h } from "../dom.js";
import { fromPercent, toPercent } from "../format.js";
import { t } from "../language.js";
import { plot, shareAxis } from "../parts/charts.js";
import { field, numberInput } from "../parts/forms.js";
import { DECISIONS } from "../terms.js";

/** Its controls fire `input` and `change`, also when the curve or a target moves them. */
export function cutoffsPart(saved, curve, work) {
  const chart = h("div");
  const [review, decline] = [
    cutoff("review", t("Review from a risk of (%)")),
    cutoff("decline", t("Decline from a risk of (%)")),
  ];
  const target = numberInput({ min: 0, max: 100, onchange: aim });

  /** Makes the controls for one cut-off: a number to type, and a slider along the curve's points. */
  function cutoff(name, label) {
    const initial = inPercent(saved?.[name]);
    const typed = work.keep(name, numberInput({ min: 0, max: 100, placeholder: t("None"), value: initial }));
    const slider = h("input", {
      type: "range",
      min: 0,
      max: curve.length - 1,
      "aria-label": t("{0}, along the curve", label),
      oninput: () => set(riskAt(slider.valueAsNumber)),
    });
    function risk() {
      if (typed.value === "") return null;
      return typed.value === initial ? saved[name] : fromPercent(typed.value);
    }
    const index = () =>
      curve.findIndex((point) => point.cutoff == null || (risk() != null && point.cutoff >= risk()));
    function set(value) {
      typed.value = inPercent(value);
      typed.dispatchEvent(new Event("input", { bubbles: true }));
    }
    typed.addEventListener("input", () => {
      target.value = "";
      draw();
    });
    return {
      element: h("div.stack.tight", field(label, typed), slider),
      risk,
      set,
      point: () => curve[index()],
      isValid: () => typed.reportValidity(),
      place() {
        slider.value = index();
        slider.ariaValueText = risk() == null ? t("None") : `${typed.value}%`;
      },
    };
  }

  const riskAt = (at) => shortCutoff(curve[at].cutoff, curve[at - 1]?.cutoff ?? -1);

  function riskFor(rate) {
    const distances = curve.map((point) => Math.abs(point.approval_rate - rate));
    return riskAt(distances.indexOf(Math.min(...distances))) ?? 1;
  }

  /** Approval ends at the review cut-off, or without one, at the decline cut-off. */
  const approving = () => (review.risk() == null ? decline : review);

  function aim() {
    const { value } = target;
    if (value === "" || !target.reportValidity()) return;
    approving().set(riskFor(value / 100));
    target.value = value;
  }

  /** A click adds the cut-off that is lacking, and the lower of the two reviews. Later it moves the nearer. */
  function onPick(rate) {
    const [picked, risks] = [riskFor(rate), [review.risk(), decline.risk()].filter((risk) => risk != null)];
    if (risks.length === 0) return decline.set(picked);
    if (risks.length === 1) {
      review.set(Math.min(picked, ...risks));
      return decline.set(Math.max(picked, ...risks));
    }
    const middle = (review.point().approval_rate + decline.point().approval_rate) / 2;
    const isReview = picked < review.risk() || (rate < middle && picked <= decline.risk());
    (isReview ? review : decline).set(picked);
  }

  function draw() {
    review.place();
    decline.place();
    fill(chart, approvalCurve(curve, [approving().point(), decline.point()], onPick));
  }
  draw();

  return {
    chart,
    element: [review.element, decline.element, field(t("Or aim at an approval rate of (%)"), target)],
    options: () => ({ review: review.risk(), decline: decline.risk() }),
    isValid: () => review.isValid() && decline.isValid(),
    approveBelow: (risk) => approving().set(shortCutoff(risk, risk - 1e-7) ?? 1),
    /** Rules change the rates along the curve, and not its cut-offs. */
    showCurve(points) {
      curve = points;
      draw();
    },
  };
}

const inPercent = (risk) => (risk == null ? "" : String(toPercent(risk)));

/** Gives a short number that is at most `risk`, and still above `before`. */
function shortCutoff(risk, before) {
  if (risk == null) return null;
  const rounded = Array.from({ length: 11 }, (_, at) => Math.floor(risk * 10 ** (at + 4)) / 10 ** (at + 4));
  return rounded.find((value) => before < value && value <= risk) ?? risk;
}

function approvalCurve(curve, chosen, onPick) {
  const points = curve.filter((at) => at.bad_rate != null).map((at) => [at.approval_rate, at.bad_rate]);
  const y = shareAxis(t("Bad rate among the approved"), Math.max(0, ...points.map(([, rate]) => rate)));
  const axes = { label: t("Approval curve"), x: shareAxis(t("Approval rate")), y, width: 800, height: 400 };
  const bounds = [curve[0], ...chosen, curve.at(-1)].map((point) => point.approval_rate);
  return plot({ ...axes, onPick }, ({ line, dot, zone }) => [
    bounds[1] <= bounds[2] &&
      Object.values(DECISIONS).map(([name, kind], at) => zone(kind, bounds[at], bounds[at + 1], name)),
    line("first", points),
    chosen.map((point) => point.cutoff != null && dot(point.approval_rate, point.bad_rate ?? 0)),
  ]);
}
