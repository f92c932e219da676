// A version as a file.

import { path } from "../address.js";
import { download } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { language, t } from "../language.js";
import { action, button, confirmation, field, input, select } from "../parts/forms.js";

const EXTENSIONS = { json: "json", svg: "svg", text: "txt", sql: "sql", pmml: "pmml" };
const DIALECTS = { postgres: "PostgreSQL", mysql: "MySQL", hive: "Hive", spark: "Spark", sqlite: "SQLite" };

export function exportButtons({ model, name, version }) {
  const save = (format, options) =>
    download(
      path`models/${model}/export`,
      { format, ...options },
      `${name}-${version}.${EXTENSIONS[format]}`,
    );
  return h(
    "div.row.tight.exports",
    action("JSON", () => save("json")),
    action("SVG", () => save("svg", { language })),
    action("TXT", () => save("text", { language })),
    button("SQL", () => askAboutSql((options) => save("sql", options))),
    action("PMML", () => save("pmml")),
  );
}

function askAboutSql(save) {
  const work = draft("sql");
  const dialect = work.keep("dialect", select(Object.entries(DIALECTS), null, { name: "dialect" }));
  const table = work.keep("table", input({ name: "table", placeholder: "records" }));
  confirmation(
    t("Download as SQL"),
    t("Download"),
    (options) => save({ ...options, table: options.table.trim() }),
    field(t("Dialect"), dialect),
    field(t("Table"), table, t("The table that the query reads, as name or schema.name.")),
  );
}
