// The algorithm, its limits, and the rows that are held out.

import { fill, h } from "../dom.js";
import { fromPercent } from "../format.js";
import { t } from "../language.js";
import { datasetOptions } from "../parts/datasets.js";
import { CHOOSE, field, input, numberIn, numberInput, select } from "../parts/forms.js";
import { ALGORITHMS } from "../terms.js";

const SINGLE = ["cart", "c4.5", "id3"];
const ENSEMBLES = ["random_forest", "gbdt"];
const ON_FOLDERS = ["gbdt", "scorecard", "cart"];
const FOLDER_BINS = 255;

// Each parameter is listed with the algorithms that take it.
const LIMITS = [
  ["max_depth", t("Maximum depth"), [...SINGLE, ...ENSEMBLES]],
  ["max_leaf_nodes", t("Most leaves"), ["cart", ...ENSEMBLES]],
  ["min_samples_leaf", t("Fewest rows in a leaf"), ["cart", "c4.5", ...ENSEMBLES]],
  ["n_estimators", t("Trees"), ENSEMBLES],
  ["base_score", t("Base score"), ["scorecard"]],
  ["base_odds", t("Good cases to one bad, at that score"), ["scorecard"]],
  ["pdo", t("Points to double the odds"), ["scorecard"]],
];

export function methodPart(dataset, datasets, base, work) {
  const offered = (dataset.location ? ON_FOLDERS : Object.keys(ALGORITHMS)).map((name) => [
    name,
    ALGORITHMS[name],
  ]);
  const algorithm = work.keep("algorithm", select(offered, base?.algorithm));
  const bins = numberInput({ min: 2, step: 1, required: true, value: base?.params.max_bins ?? FOLDER_BINS });
  const choice = (options) => select([["", ""], ...options, ["none", t("None")]]);
  const params = [
    ...LIMITS.map((limit) => [...limit, numberInput({ min: 1, step: 1 })]),
    ["max_bins", t("Most bins of a column"), dataset.location ? ["cart"] : [], bins],
    ["pruning", t("Pruning"), SINGLE, choice([])],
    ["teacher", t("Teacher"), ["cart"], choice([["gbdt", t("A boosted model")]])],
  ].map(([name, label, users, control]) => ({
    name,
    users,
    control,
    element: field(label, work.keep(name, control)),
  }));
  const applying = () => params.filter(({ users }) => users.includes(algorithm.value));
  const limits = h("div.contents");
  function showLimits() {
    // Another algorithm inherits none of these.
    const blank = blankText(base?.algorithm === algorithm.value && base);
    for (const { control } of params) {
      if (control.options) control.options[0].text = blank;
      else control.placeholder = blank;
    }
    fill(
      limits,
      applying().map(({ element }) => element),
    );
  }
  algorithm.addEventListener("change", showLimits);
  showLimits();

  const names = dataset.columns.map(({ name }) => [name, name]);
  // An inherited weight that this dataset lacks is listed too, so that it is never dropped unseen.
  const inherited = base?.options.weight;
  const weights = new Map([["", t("None")], ...names, ...(inherited ? [[inherited, inherited]] : [])]);
  const weight = work.keep("weight", select([...weights], inherited));
  const others = datasets.filter(({ id }) => id !== dataset.id);
  const validation = validationPart(names, others, base, work, !dataset.location);
  const valueOf = (control) => (control.options ? control.value : numberIn(control));
  return {
    element: [
      h("div.fields", field(t("Algorithm"), algorithm), limits),
      h("div.fields", field(t("Weight column"), weight), validation.element),
    ],
    columns: () => [weight.value, validation.value()?.column],
    options: () => ({
      algorithm: algorithm.value,
      params: Object.fromEntries(
        applying()
          .filter(({ control }) => control.value)
          .map(({ name, control }) => [name, valueOf(control)]),
      ),
      weight: weight.value || null,
      validation: validation.value(),
    }),
  };
}

/** Says what a control that is left blank stands for. */
const blankText = (base) => (base ? t("As in {0}", base.model) : t("Automatic"));

function validationPart(names, others, base, work, hasFolds) {
  const group = base?.options.validation?.group; // A new random split must still keep those rows together.
  const share = numberInput({ value: 20, min: 1, max: 99, required: true });
  const folds = numberInput({ value: 5, min: 2, max: 20, step: 1, required: true });
  const [time, start] = [select([CHOOSE, ...names], "", { required: true }), input({ required: true })];
  const other = select(datasetOptions(others), null, { required: true });
  for (const [key, control] of Object.entries({ share, folds, time, start, other })) work.keep(key, control);
  const kinds = [
    [blankText(base), [], () => undefined],
    [
      t("A random share"),
      [field(t("Share held out (%)"), share)],
      () => ({ fraction: fromPercent(share.value), group }),
    ],
    [
      t("Out of time"),
      [field(t("Time column"), time), field(t("Hold out from"), start)],
      () => ({ column: time.value, from: start.value }),
    ],
    [t("Another dataset"), [field(t("Dataset"), other)], () => ({ dataset: other.value })],
    hasFolds && [
      t("Cross-validation"),
      [field(t("Folds"), folds)],
      () => ({ folds: numberIn(folds), group }),
    ],
    [t("None"), [], () => "none"],
  ]
    .filter(Boolean)
    .map(([name, fields, value]) => ({ name, fields, value }));
  const more = h("div.contents");
  const kind = select(
    kinds.map(({ name }, at) => [at, name]),
    0,
    { onchange: () => fill(more, kinds[kind.value].fields) },
  );
  fill(more, kinds[work.keep("validation", kind).value].fields);
  return { element: [field(t("Validation"), kind), more], value: () => kinds[kind.value].value() };
}
