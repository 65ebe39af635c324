import { fresh, useAnswer } from "../lib/answer.js";
import { gibibytes, reading, timeOfDay } from "../lib/format.js";
import { html } from "../lib/html.js";
import { toNode } from "../lib/route.js";
import { hasSamples } from "../lib/session.js";
import { Card, link } from "./layout.js";
import { Pager, pageParams, table } from "./table.js";

const limit = 50;

/**
 * @param {string} name
 * @param {string} field
 * @param {(value: number) => string} [format]
 * @returns {import("./table.js").Column<Probe>}
 */
function fieldColumn(name, field, format = reading) {
  /** @param {Probe} probe */
  function cell(probe) {
    const value = probe.field[field];
    return value === undefined ? null : format(value);
  }
  return [name, cell, "figure"];
}

/**
 * Shows the counters that processes report through the probe package, if any do.
 * @param {{node?: string}} props
 */
export function Probes({ node }) {
  /** @type {Answer<{probes: Probe[], probe_count: number}>} */
  const { data } = useAnswer(hasSamples() ? "probes" : null, { node, ...pageParams(limit, "probes") }, fresh.readings);
  if (!data?.probe_count) return null;
  return html`<${Card} title="In-process probes" note="What allocators and kernel launchers count themselves">
    ${table("In-process probes", data.probes, [
      !node && ["Node", ({ tag }) => tag.node && link(toNode(tag.node), tag.node)],
      ["Process", ({ tag }) => `${tag.program ?? "unnamed"} (${tag.pid ?? "no id"})`],
      ["Device", ({ tag }) => tag.device ?? "host"],
      fieldColumn("Allocations", "allocations_total"),
      fieldColumn("Out of memory", "oom_total"),
      fieldColumn("Kernels", "kernels_total"),
      fieldColumn("In flight", "kernels_in_flight"),
      fieldColumn("Generation", "max_generation_observed"),
      fieldColumn("Free GiB", "vram_free_bytes", gibibytes),
      fieldColumn("Of", "vram_total_bytes", gibibytes),
      ["Reported", ({ ts }) => timeOfDay(ts), "figure"],
    ])}
    <${Pager} count=${data.probe_count} limit=${limit} name="probes" />
  <//>`;
}
