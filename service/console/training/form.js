// The training form. Each part has an `element`, and `options()`: its share of the request.

import { ask, go, path } from "../address.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, field, form, input, select, submit } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { inputsPart } from "./inputs.js";
import { methodPart } from "./method.js";
import { outcomePart } from "./outcome.js";

/** `base` is the card of the version whose settings are the starting point, if there is one. */
export function trainingForm(dataset, { models, datasets, base }) {
  const name = input({ required: true, value: base?.name, maxlength: 100 });
  const outcome = outcomePart(dataset, base);
  const method = methodPart(dataset, datasets, base);
  const inputs = inputsPart(dataset, base, () => [outcome.target(), ...method.columns()]);
  async function train() {
    const parts = { ...outcome.options(), ...inputs.options(), ...method.options() };
    const job = await post("train", {
      name: name.value.trim(),
      dataset: dataset.id,
      based_on: base?.model,
      ...parts,
    });
    go(path`#/jobs/${job.id}`);
  }
  const element = form(
    train,
    models.length > 0 && startingPoint(models, base),
    panel(t("1. What to predict"), outcome.element),
    panel(t("2. What to learn from"), inputs.element),
    panel(
      t("3. How to train"),
      method.element,
      h("div.toolbar.divided", field(t("Model name"), name), submit(t("Train"))),
      hint(t("A name that is in use gets a new version. What is live stays live until you promote another.")),
    ),
  );
  element.addEventListener("change", inputs.update);
  return element;
}

function startingPoint(models, base) {
  const refs = new Set(
    models.flatMap(({ name, aliases, latest }) =>
      [aliases.live ?? latest, latest].map((at) => `${name}:${at}`),
    ),
  );
  if (base) refs.add(base.model);
  const choice = select([["", t("None")], ...[...refs].map((ref) => [ref, ref])], base?.model);
  return panel(
    null,
    h(
      "div.toolbar",
      field(t("Start from the settings of"), choice),
      button(t("Load"), () => ask({ based_on: choice.value }), { id: "load" }),
      hint(
        t("When you retrain, this keeps the cut-offs, the reason texts and whatever you leave blank below."),
      ),
    ),
  );
}
