// The training form. Each part has an `element`, and `options()`: its share of the request.

import { ask, go, path } from "../address.js";
import { get, getAll, post } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { field, form, input, select, submit, unsavedNote } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { versionOptions } from "../parts/versions.js";
import { inputsPart } from "./inputs.js";
import { methodPart } from "./method.js";
import { outcomePart } from "./outcome.js";

export async function trainingForm(dataset, { based_on }) {
  const work = draft("training", dataset.id);
  const [models, datasets, base] = await Promise.all([
    getAll("models"),
    getAll("datasets"),
    baseOf(based_on, work),
  ]);
  const name = work.keep("name", input({ required: true, value: base?.name, maxlength: 100 }));
  const outcome = outcomePart(dataset, base, work);
  const method = methodPart(dataset, datasets, base, work);
  const inputs = inputsPart(dataset, base, work, () => [outcome.target(), ...method.columns()]);
  async function train() {
    const parts = { ...outcome.options(), ...inputs.options(), ...method.options() };
    const job = await post("train", {
      name: name.value.trim(),
      dataset: dataset.id,
      based_on: base?.model,
      ...parts,
    });
    work.set("based_on", base?.model);
    work.set("job", job.id); // The job's page clears the draft, and only if the job succeeds.
    go(path`#/jobs/${job.id}`);
  }
  const element = form(
    train,
    models.length > 0 && startingPoint(models, base, work),
    panel(t("1. What to predict"), outcome.element),
    panel(t("2. What to learn from"), inputs.element),
    panel(
      t("3. How to train"),
      method.element,
      h("div.toolbar.divided", field(t("Model name"), name), submit(t("Train")), unsavedNote(work)),
      hint(t("A name that is in use gets a new version. What is live stays live until you promote another.")),
    ),
  );
  element.addEventListener("change", inputs.update);
  return element;
}

/** Gives the card and `options` of the version whose settings are the starting point, if there is one. */
async function baseOf(asked, work) {
  const ref = asked ?? work.get("based_on");
  if (!ref) return null;
  try {
    const [card, { options }] = await Promise.all([
      get(path`models/${ref}`),
      get(path`models/${ref}/settings`),
    ]);
    return { ...card, options };
  } catch (error) {
    if (error.status === 404) work.set("based_on", undefined); // A deleted version must not block the form.
    throw error;
  }
}

function startingPoint(models, base, work) {
  const options = versionOptions(models, base?.model);
  function onchange({ target }) {
    work.set("based_on", target.value || undefined);
    ask({ based_on: target.value });
  }
  return panel(
    null,
    h(
      "div.toolbar",
      field(t("Start from the settings of"), select(options, base?.model, { id: "based-on", onchange })),
      hint(
        t("When you retrain, this keeps the cut-offs, the reason texts and whatever you leave blank below."),
      ),
    ),
  );
}
