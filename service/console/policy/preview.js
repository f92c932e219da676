// What a policy would do, asked of the server while it is being written.

import { path, visit, withQuery } from "../address.js";
import { post, remove } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { withRulesIfAble } from "../parts/evaluation.js";
import { follow, isActive } from "../parts/job.js";

/**
 * Keeps the `places` in step with `requestOf()`, which may give null. `show` gets the evaluation or an error.
 * One job runs at a time, and the places are dimmed until they show the latest request.
 */
export function preview(card, requestOf, show, places) {
  const [isCurrent, waiting] = [visit(), h("div")];
  let shown, timer, isRunning;
  const latest = () => JSON.stringify(requestOf());
  const dim = () => places.forEach((place) => place.classList.toggle("stale", shown !== latest()));
  async function catchUp() {
    if (isRunning) return;
    isRunning = true;
    while (shown !== latest() && isCurrent()) {
      const [asked, request] = [latest(), requestOf()];
      const answer = await (request && withRulesIfAble(request, (own) => tried(card, own, waiting)))?.then(
        (evaluation) => [evaluation],
        (error) => [null, error],
      );
      if (asked !== latest()) continue;
      shown = asked;
      show(...(answer ?? []));
    }
    isRunning = false;
    dim();
  }
  function update(delay = 0) {
    dim();
    clearTimeout(timer);
    timer = setTimeout(catchUp, delay);
  }
  return { waiting, update };
}

/** The job is deleted once it has answered, so that previews do not fill the list of jobs. */
async function tried(card, request, waiting) {
  const [isCurrent, address] = [visit(), withQuery(path`models/${card.model}/evaluate`, { wait: 3 })];
  const job = await post(address, request);
  try {
    const evaluation = await follow(job, waiting);
    if (!evaluation) throw new Error(t("The job was cancelled."));
    return evaluation;
  } finally {
    fill(waiting);
    if (isCurrent() || !isActive(job)) remove(path`jobs/${job.id}`).catch(() => {});
  }
}
