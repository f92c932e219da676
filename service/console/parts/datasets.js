// Naming datasets, and offering them in a list.

import { path } from "../address.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { t } from "../language.js";

/** The server names a dataset of the decision log in English. */
export function datasetName({ id, name, location, not_inputs }) {
  const alias = not_inputs?.length && name.match(/^Decisions of (.+)/)?.[1];
  return alias ? t("Decisions of {0}", alias) : (location ?? name ?? id);
}

export const isUpload = ({ location }) => !location;

/** A folder is offered only for the work that can run on one. */
export const datasetOptions = (datasets, { withFolders } = {}) =>
  datasets
    .filter((dataset) => withFolders || isUpload(dataset))
    .map((dataset) => [dataset.id, `${datasetName(dataset)} · ${moment(dataset.created_at)}`]);

/** A version or a job may have read one dataset, or a list of them. */
export const datasetLinks = (ids) =>
  [ids ?? []].flat().map((id) => h("a", { href: path`#/data/${id}` }, t("Open its dataset")));

/**
 * Finds the datasets that a version read. If all of them are here and are uploads, `value` chooses them in a
 * list. Several need an option of their own, which is in `options`.
 */
export function ownDatasets(ids, datasets) {
  const own = [ids].flat().map((wanted) => datasets.find(({ id }) => id === wanted));
  const isFolder = own.some((dataset) => dataset?.location);
  if (isFolder || !own.every(Boolean)) return { isFolder, options: [] };
  const value = own.map(({ id }) => id).join();
  return { value, options: own.length > 1 ? [[value, own.map(datasetName).join(" + ")]] : [] };
}

/** Turns the value of such a list into a request's `dataset`. */
export const chosenDatasets = (value) => (value.includes(",") ? value.split(",") : value);
