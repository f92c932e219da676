// A job's progress, until it ends.

import { path, visit } from "../address.js";
import { get, post, Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { stageName } from "../terms.js";
import { action } from "./forms.js";
import { panel } from "./layout.js";
import { notice } from "./notices.js";

export const isActive = (job) => job.status === "queued" || job.status === "running";

/** Shows the progress in `place`, and gives the result. If the reader leaves, the job goes on unwatched. */
export async function follow(job, place) {
  const isCurrent = visit();
  const bar = h("progress", { "aria-label": t("Progress") });
  const [stage, done] = [h("strong", { role: "status" }), h("span.muted")];
  const cancel = action(t("Cancel the job"), () => post(path`jobs/${job.id}/cancel`));
  fill(place, panel(null, h("div.row.apart", stage, done), bar, cancel));
  while (isActive(job) && isCurrent()) {
    bar.value = job.progress;
    done.textContent = `${Math.floor(job.progress * 100)}%`;
    if (stage.textContent !== stageName(job.stage)) stage.textContent = stageName(job.stage);
    job = await get(path`jobs/${job.id}`, { wait: 0.3 }, { isPatient: true });
  }
  if (job.status === "failed") throw new Problem(job.error);
  return job.status === "succeeded" ? job.result : null;
}

export const cancelled = () => notice("info", t("The job was cancelled."));

/** Starts a job and follows it. */
export const run = async (address, request, place) => follow(await post(address, request), place);
