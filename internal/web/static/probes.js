// Shows the counters that processes report through the probe package.

import { getProbes } from "./api.js";
import { byId, element } from "./dom.js";
import { grouped } from "./spell.js";

/** @typedef {import("./api.js").Probe} Probe */

const period = 3000;
const maxRows = 200;

/** @param {number | undefined} bytes */
const gibibytes = (bytes) => (bytes === undefined ? "-" : (bytes / 2 ** 30).toFixed(1));

/** @param {number | undefined} value */
const count = (value) => (value === undefined ? "-" : grouped(value));

/** @type {[name: string, isFigure: boolean, value: (probe: Probe) => string][]} */
const columns = [
  ["Node", false, ({ tag }) => tag.node ?? "-"],
  ["Process", false, ({ tag }) => `${tag.program ?? "-"} (${tag.pid ?? "-"})`],
  ["Device", false, ({ tag }) => tag.device ?? "host"],
  ["Allocations", true, ({ field }) => count(field.allocations_total)],
  ["Out of memory", true, ({ field }) => count(field.oom_total)],
  ["Kernels", true, ({ field }) => count(field.kernels_total)],
  ["In flight", true, ({ field }) => count(field.kernels_in_flight)],
  ["Generation", true, ({ field }) => count(field.max_generation_observed)],
  ["Free GiB", true, ({ field }) => gibibytes(field.vram_free_bytes)],
  ["Of", true, ({ field }) => gibibytes(field.vram_total_bytes)],
  ["Reported", true, ({ ts }) => new Date(ts).toLocaleTimeString()],
];

/** @param {Probe[]} probes */
function draw(probes) {
  const card = byId("probes", HTMLElement);
  /** @type {(isFigure: boolean) => Record<string, string>} */
  const style = (isFigure) => (isFigure ? { class: "figure" } : /** @type {Record<string, string>} */ ({}));
  const head = element("tr", {}, ...columns.map(([name, isFigure]) => element("th", { scope: "col", ...style(isFigure) }, name)));
  const rows = probes
    .slice(0, maxRows)
    .map((probe) => element("tr", {}, ...columns.map(([, isFigure, value]) => element("td", style(isFigure), value(probe)))));
  card.hidden = probes.length === 0;
  card.replaceChildren(
    element("h2", {}, "In-process probes"),
    element("div", { class: "scroll" }, element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows))),
    probes.length > maxRows ? element("p", { class: "quiet" }, `${maxRows} of ${grouped(probes.length)}`) : "",
  );
}

let watching = false;

/** Keeps the card fresh, unless the server has no samples for this reader. */
export async function watchProbes() {
  if (watching) {
    return;
  }
  watching = true;
  for (let probes = await getProbes(); probes !== "refused"; probes = document.hidden ? null : await getProbes()) {
    if (probes !== null) {
      draw(probes);
    }
    await new Promise((resolve) => setTimeout(resolve, period));
  }
  watching = false;
}
