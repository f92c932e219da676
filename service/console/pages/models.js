import { modelPage } from "../address.js";
import { h } from "../dom.js";
import { DASH } from "../format.js";
import { t } from "../language.js";
import { heading, panel } from "../parts/layout.js";
import { column, listing } from "../parts/tables.js";
import { aliasName } from "../terms.js";

export async function modelsPage() {
  const link = (name, version, text = t("Version {0}", version)) =>
    h("a", { href: modelPage(`${name}:${version}`) }, text);
  const others = ({ name, aliases: { live, ...rest } }) =>
    Object.entries(rest).map(([alias, version]) => link(name, version, `${aliasName(alias)} → ${version}`));
  const columns = [
    column(t("Model"), ({ name, aliases, latest }) => h("strong", link(name, aliases.live ?? latest, name))),
    column(t("Live"), ({ name, aliases }) => (aliases.live ? link(name, aliases.live) : DASH)),
    column(t("Latest"), ({ name, latest }) => link(name, latest)),
    column(t("Other aliases"), (model) => (others(model).length ? h("div.row", others(model)) : DASH)),
  ];
  return [
    heading(
      t("Models"),
      t("Callers get a model's live version."),
      h("a.button.primary", { href: "#/data" }, t("Train a model")),
    ),
    panel(null, await listing(columns, "models", {}, t("No models yet. Upload a file to train the first."))),
  ];
}
