import { modelPage, path, visit, withQuery } from "../address.js";
import { get, getAll } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { moment } from "../format.js";
import { t } from "../language.js";
import { datasetLinks, datasetName } from "../parts/datasets.js";
import { cancelled, follow, isActive } from "../parts/job.js";
import { heading, panel } from "../parts/layout.js";
import { later, notice, problem, said } from "../parts/notices.js";
import { column, listing } from "../parts/tables.js";
import { jobName, stageName, statusBadge } from "../terms.js";

const POLL_MS = 1000;

const makesVersion = ({ kind }) => kind === "train" || kind === "update";

// These pages show the result of a job that the address names.
const PAGES = {
  screen: ({ dataset }) => path`#/data/${dataset}/screening`,
  rules: ({ dataset }) => path`#/data/${dataset}/mining`,
  score: ({ model }) => modelPage(model, "score"),
  report: ({ model }) => modelPage(model, "report"),
  performance: ({ model }) => modelPage(model, "outcomes"),
};

function resultOf(job) {
  const { model, dataset } = job.result;
  if (makesVersion(job)) return h("a", { href: modelPage(model) }, model);
  if (job.kind === "dataset") return datasetLinks(dataset);
  const query = { job: job.id, dataset: job.kind === "score" ? job.dataset : null };
  return job.kind in PAGES && h("a", { href: withQuery(PAGES[job.kind](job), query) }, t("Open"));
}

const filesOf = (job, datasets) =>
  [job.dataset ?? []].flat().map((id) => {
    const dataset = datasets.find((each) => each.id === id);
    return dataset ? h("a", { href: path`#/data/${id}` }, datasetName(dataset)) : t("(deleted)");
  });

export async function jobsPage() {
  const [isCurrent, datasets, watched, fault] = [visit(), await getAll("datasets"), new Map(), h("div")];
  const outcome = (job) =>
    isActive(job) ? stageName(job.stage) : job.result ? resultOf(job) : job.error && said(job.error);
  const following = (title, show) =>
    column(title, (job) => {
      const cell = h("div", show(job));
      if (isActive(job))
        watched.set(job.id, [...(watched.get(job.id) ?? []), (now) => fill(cell, show(now))]);
      return cell;
    });
  async function watch() {
    while (isCurrent()) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      for (const [id, cells] of isCurrent() ? watched : []) {
        const job = await get(path`jobs/${id}`, {}, { isPatient: true });
        for (const show of cells) show(job);
        if (!isActive(job)) watched.delete(id);
      }
    }
  }
  const columns = [
    column(t("Job"), (job) => h("a.unbroken", { href: path`#/jobs/${job.id}` }, jobName(job.kind))),
    column(t("Model"), (job) => job.model),
    column(t("File"), (job) => h("div.row.tight", filesOf(job, datasets))),
    following(t("Status"), (job) => statusBadge(job.status)),
    following(t("Result"), outcome),
    column(t("Started"), (job) => [
      h("span.unbroken", moment(job.created_at)),
      h("div.hint", job.created_by),
    ]),
  ];
  const jobs = await listing(columns, "jobs", {}, t("No jobs yet. Train a model to start the first."));
  watch().catch((error) => fill(fault, problem(error)));
  return [heading(t("Jobs"), t("A job goes on when you leave its page.")), fault, panel(null, jobs)];
}

export async function jobPage(_, id) {
  const isCurrent = visit();
  const [job, datasets] = await Promise.all([get(path`jobs/${id}`), getAll("datasets")]);
  const typed = draft("training", job.dataset);
  const isFromForm = typed.get("job") === id;
  const progress = later(async (place) => {
    const result = await follow(job, place);
    if (!result) return cancelled();
    if (isFromForm) typed.clear();
    // The result replaces this page in the history, or Back would only lead forward again.
    if (makesVersion(job) && isCurrent()) location.replace(modelPage(result.model));
    return notice("good", t("The job has finished."), " ", resultOf({ ...job, result }));
  });
  const about = [job.model, ...filesOf(job, datasets), moment(job.created_at), job.created_by].filter(
    Boolean,
  );
  const back = isFromForm && h("a.button", { href: path`#/data/${job.dataset}` }, t("Back to the form"));
  return [
    heading(
      jobName(job.kind),
      about.map((part, at) => [at > 0 && " · ", part]),
      back,
    ),
    progress,
  ];
}
