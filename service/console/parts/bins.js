// A column's bins as a chart. They are numbered from 0, as the server's messages number them.

import { percent } from "../format.js";
import { t } from "../language.js";
import { legend, namedAxis, plot, shareAxis } from "./charts.js";

/** Each bin has a `label`, its `share` of the rows, its `bad_rate`, and perhaps that rate in `validation`. */
export function binChart(name, bins) {
  const points = (key) => bins.map((bin, at) => [at + 0.5, bin[key]]).filter(([, rate]) => rate != null);
  const most = Math.max(...bins.flatMap((bin) => [bin.share, bin.bad_rate ?? 0, bin.validation ?? 0]));
  const axes = {
    label: t("Bins of {0}", name),
    x: namedAxis(t("Bin"), [...bins.keys()].map(String)),
    y: shareAxis("", most),
    height: 230,
  };
  const series = (kind, key) => (marks) => [
    marks.line(kind, points(key)),
    points(key).map((point) => marks.dot(...point, percent(point[1]), kind)),
  ];
  const isValidated = points("validation").length > 0;
  return [
    plot(axes, (marks) => [
      bins.map(({ label, share }, at) => marks.bar(at + 0.15, at + 0.85, share, label, "faint")),
      series("second", "validation")(marks),
      series("first", "bad_rate")(marks),
    ]),
    legend(
      ["faint", t("Share of rows")],
      ["first", t("Bad rate")],
      isValidated && ["second", t("In validation")],
    ),
  ];
}
