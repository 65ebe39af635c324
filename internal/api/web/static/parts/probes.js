import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { to } from "../lib/route.js";
import { hasSamples } from "../lib/session.js";
import { gibibyte, instant, reading } from "../lib/spell.js";
import { Card, link } from "./layout.js";
import { Pager, page, table } from "./table.js";

const limit = 50;

/** The counters that processes report through the probe package, if any do. @param {{node?: string}} props */
export function Probes({ node }) {
  /** @type {Answer<{probes: Probe[], probe_count: number}>} */
  const { data } = useAnswer(hasSamples() ? "probes" : null, { node, ...page(limit, "probes") }, fresh.readings);
  if (!data?.probe_count) return null;
  /** @type {(name: string, key: string, divisor?: number) => import("./table.js").Column<Probe>} */
  const figure = (name, key, divisor) => [
    name,
    ({ field: { [key]: value } }) => (value === undefined ? null : reading(value / (divisor ?? 1), "", divisor ? 1 : 0)),
    "figure",
  ];
  return html`<${Card} title="In-process probes" note="What allocators and kernel launchers count themselves">
    ${table("In-process probes", data.probes, [
      !node && ["Node", ({ tag }) => tag.node && link(to("fleet", { node: tag.node }), tag.node)],
      ["Process", ({ tag }) => `${tag.program ?? "unnamed"} (${tag.pid ?? "no id"})`],
      ["Device", ({ tag }) => tag.device ?? "host"],
      figure("Allocations", "allocations_total"),
      figure("Out of memory", "oom_total"),
      figure("Kernels", "kernels_total"),
      figure("In flight", "kernels_in_flight"),
      figure("Generation", "max_generation_observed"),
      figure("Free GiB", "vram_free_bytes", gibibyte),
      figure("Of", "vram_total_bytes", gibibyte),
      ["Reported", ({ ts }) => instant(ts).slice(11), "figure"],
    ])}
    <${Pager} count=${data.probe_count} limit=${limit} name="probes" />
  <//>`;
}
