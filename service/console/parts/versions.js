// Offering versions in a list.

import { t } from "../language.js";

/** Offers none, each model's live and latest versions, and the one that is chosen already. */
export function versionOptions(models, chosen) {
  const refs = models.flatMap(({ name, aliases, latest }) =>
    [aliases.live ?? latest, latest].map((number) => `${name}:${number}`),
  );
  return [["", t("None")], ...[...new Set([...refs, chosen])].filter(Boolean).map((ref) => [ref, ref])];
}
