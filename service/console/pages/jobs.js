import { modelPage, path, visit } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { t } from "../language.js";
import { datasetLinks } from "../parts/evaluation.js";
import { follow, isActive } from "../parts/job.js";
import { heading, panel } from "../parts/layout.js";
import { later, notice } from "../parts/notices.js";
import { column, listing } from "../parts/tables.js";
import { jobName, stageName, statusBadge } from "../terms.js";

const resultLink = (kind, { model, dataset }) =>
  kind === "dataset" ? datasetLinks(dataset, "a") : model && h("a", { href: modelPage(model) }, model);

export async function jobsPage() {
  const outcome = (job) =>
    isActive(job) ? stageName(job.stage) : job.result ? resultLink(job.kind, job.result) : job.error?.detail;
  const columns = [
    column(t("Job"), (job) => h("a.unbroken", { href: path`#/jobs/${job.id}` }, jobName(job.kind))),
    column(t("Status"), (job) => statusBadge(job.status)),
    column(t("Result"), outcome),
    column(t("Started"), (job) => h("span.unbroken", moment(job.created_at))),
    column(t("By"), (job) => job.created_by),
  ];
  return [
    heading(t("Jobs"), t("A job goes on when you leave its page.")),
    panel(null, await listing(columns, "jobs", {}, t("No jobs yet."))),
  ];
}

export async function jobPage(_, id) {
  const [isCurrent, job] = [visit(), await get(path`jobs/${id}`)];
  const progress = later(async (place) => {
    const result = await follow(job, place);
    if (!result) return notice("info", t("The job was cancelled."));
    // The result replaces this page in the history, or Back would only lead forward again.
    if (["train", "update"].includes(job.kind) && isCurrent()) location.replace(modelPage(result.model));
    return notice("good", t("The job has finished."), " ", resultLink(job.kind, result));
  });
  const data = datasetLinks(job.dataset, "a.button");
  return [heading(jobName(job.kind), `${moment(job.created_at)} · ${job.created_by}`, data), progress];
}
