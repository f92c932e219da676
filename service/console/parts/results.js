// A page that starts a job and shows its result. The result is still there after a reload, or a visit elsewhere.

import { ask, here, path, visit } from "../address.js";
import { download, get, post } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { action } from "./forms.js";
import { cancelled, follow } from "./job.js";
import { empty } from "./layout.js";
import { later } from "./notices.js";

/** Starts a job, and puts its id in the draft and in the address, both under `key`. */
export async function start(work, address, request, key = "job") {
  const isCurrent = visit();
  const { id } = await post(address, request);
  work.set(key, id);
  if (isCurrent()) ask({ ...here().query, [key]: id });
}

/** Follows the job that was started, and gives what `show` makes of its result and id. Before any, `advice`. */
export function resultOf(work, advice, show, key = "job") {
  const id = here().query[key] ?? work.get(key);
  const nothing = advice && empty(advice);
  if (!id) return nothing;
  return later(async (place) => {
    const job = await get(path`jobs/${id}`).catch((error) => {
      if (error.status !== 404 || here().query[key]) throw error;
      work.set(key, undefined);
    });
    if (!job) return nothing;
    const result = await follow(job, place);
    return result ? show(result, id) : cancelled();
  });
}

export const downloads = (id, name) =>
  h(
    "div.row",
    ["xlsx", "csv"].map((format) =>
      action(t("Download {0}", format.toUpperCase()), () =>
        download(path`jobs/${id}/output`, { format }, `${name}.${format}`),
      ),
    ),
  );
