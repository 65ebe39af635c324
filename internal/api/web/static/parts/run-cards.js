// The cards that explain a training run.

import { gpuHours, grouped, percent, ranges, reading, title } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Legend, meter, Stack } from "./bars.js";
import { nodeChips } from "./finding-list.js";
import { badge, Card, listItems, remark, Stats } from "./layout.js";
import { verdictBadge } from "./verdict.js";

/** @param {{run: Run}} props */
export function RunEvidence({ run }) {
  const nodes = nodeChips(run.nodes);
  const isUnremarkable = !run.next_step && run.evidence.length === 0 && run.advice.length === 0;
  return html`<${Card} title="Evidence and next step">
    ${run.next_step && html`<p class="notice plain">${run.next_step}</p>`}
    ${run.evidence.length > 0 && html`<ul>${listItems(run.evidence)}</ul>`}
    ${nodes.length > 0 && html`<div class="toolbar">${nodes}</div>`}
    ${run.other_findings.map((finding) => html`<p>${verdictBadge(finding)} ${finding.summary}</p>`)}
    ${run.advice.map(({ message }) => html`<p>${badge("advice")} ${message}</p>`)}
    ${isUnremarkable && remark("Nothing stands out.")}
  <//>`;
}

/** @param {{run: Run}} props */
export function StackTraces({ run }) {
  return html`<${Card} title="Where the ranks are" note="Grouped by stack, innermost frame last">
    <div class="columns">${run.stacks.map(stackTrace)}</div>
  <//>`;
}

/** @param {Run["stacks"][0]} stack */
function stackTrace({ ranks, frames, role }) {
  const who = ranks.length === 1 ? "Rank" : `${grouped(ranks.length)} ranks:`;
  const roleBadge = role === "culprit" ? badge("holds the others up", "bad") : role && badge(role);
  return html`<div class="rows tight">
    <h3>${who} ${ranges(ranks)} ${roleBadge}</h3>
    <pre>${frames.join("\n")}</pre>
  </div>`;
}

const goodputTones = {
  productive: "useful",
  starting: "starting",
  input_stall: "kind-5",
  straggler_wait: "idle",
  network: "kind-7",
  checkpoint: "kind-0",
  evaluation: "kind-6",
  hung: "hung",
  redone: "unavailable",
  unknown: "unknown",
};

/** @param {{run: Run}} props */
export function Goodput({ run: { goodput } }) {
  if (!goodput) return html`<${Card} title="Goodput">${remark("Unknown: the run has finished no step.")}<//>`;
  const secondsByUse = new Map(Object.entries(goodput));
  const allParts = Object.entries(goodputTones).map(([use, tone]) => {
    const size = Number(secondsByUse.get(use));
    return { name: title(use), tone, size, text: percent(size, goodput.total) };
  });
  const parts = allParts.filter((part) => part.size > 0);
  return html`<${Card} title="Goodput" note="Of ${gpuHours(goodput.total)}">
    <${Stack} look="tall" parts=${parts} />
    <${Legend} parts=${parts} />
  <//>`;
}

/** Communication counts as degraded below this efficiency. */
const minEfficiency = 0.7;

/**
 * @param {string} name
 * @param {number} perSecond
 */
function rateStat(name, perSecond) {
  const places = perSecond > 0 && perSecond < 1 ? 2 : 1;
  return { name, value: reading(perSecond, "", places), unit: "a second" };
}

/** @param {{run: Run}} props */
export function Communication({ run: { communication, verdict } }) {
  if (!communication) {
    const why =
      verdict === "hang"
        ? "None: the run has stopped."
        : "Unknown: its steps count no collectives. The hook of gputally run does.";
    return html`<${Card} title="Communication">${remark(why)}<//>`;
  }
  const efficiency = communication.efficiency_score;
  const isDegraded = efficiency !== null && efficiency < minEfficiency;
  const stats = [
    { name: "Bandwidth", value: reading(communication.comm_bandwidth_mbps), unit: "MB/s" },
    {
      name: "Efficiency",
      value: reading(efficiency, "", 2),
      note: meter(efficiency, 1, "Efficiency", isDegraded ? "idle" : "useful"),
    },
    { name: "Latency", value: reading(communication.avg_latency_us / 1000, "", 1), unit: "ms" },
    rateStat("All-reduce", communication.allreduce_ops_per_sec),
    rateStat("All-gather", communication.allgather_ops_per_sec),
    rateStat("Broadcast", communication.broadcast_ops_per_sec),
    rateStat("Point to point", communication.p2p_ops_per_sec),
    { name: "Failed", value: grouped(communication.failed_ops_count) },
  ];
  const warning = isDegraded && badge("degraded", "warn");
  return html`<${Card} title="Communication" note="Collectives, lately" actions=${warning}>
    <${Stats} stats=${stats} />
  <//>`;
}
