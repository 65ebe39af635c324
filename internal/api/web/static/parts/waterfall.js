// Capacity down to active time, as one picture.

import { html } from "../lib/html.js";
import { filters, to, toJobs } from "../lib/route.js";
import { seesAll } from "../lib/session.js";
import { grouped, hours, percent } from "../lib/spell.js";
import { painted, share } from "./bars.js";
import { known } from "./layout.js";
import { isObserved } from "./split.js";

/**
 * A level is what is left so far. Any other step takes its time away from that, or with adds gives it.
 * @typedef {{name: string, tone: string, seconds: string | null, cost?: string | null, href: string, level?: boolean, adds?: boolean}} Step
 */

/** @param {Total} total @returns {Step[]} */
function stepsOf(total) {
  const { split, split_cost: costs } = total;
  /** @param {string[]} kinds */
  const findings = (...kinds) => to("findings", { kind: kinds.join(), where: filters() });
  const pools = to("costs", { by: "pool", where: filters() });
  /** @type {(name: string, way: "starting" | "idle" | "hung" | "unknown" | "active", href: string) => Step} */
  const held = (name, way, href) => ({ name, tone: way, seconds: split[way], cost: costs?.[way] ?? null, href });
  // Cost that is spread is in that of the jobs.
  const unallocatedCost = total.spread ? undefined : total.unallocated_cost;
  /** @type {(Step | false | null)[]} */
  const steps = [
    { name: "Capacity", tone: "capacity", seconds: split.capacity, href: pools, level: true },
    { name: "Oversold", tone: "allocated", seconds: split.oversold, href: pools, adds: true },
    { name: "Unavailable", tone: "unavailable", seconds: split.unavailable, href: seesAll() ? to("fleet", { tab: "damage" }) : pools },
    { name: "Unallocated", tone: "unallocated", seconds: split.unallocated, cost: unallocatedCost, href: pools },
    { name: "Held by jobs", tone: "allocated", seconds: total.gpu_seconds, cost: total.cost, href: toJobs(), level: true },
    held("Starting", "starting", findings("slow_start")),
    held("Idle", "idle", findings("idle", "partial_use")),
    held("Hung", "hung", findings("hang")),
    held("Unknown", "unknown", to("costs", { by: "job", where: filters() })),
    isObserved(total) && { ...held("Active", "active", toJobs()), level: true },
  ];
  return steps.flatMap((step) => (step && step.seconds !== null && (step.level || Number(step.seconds) > 0) ? step : []));
}

/** @type {Record<string, string>} */
const meanings = {
  Oversold: "held beyond capacity",
  Unavailable: "down or drained",
  Unallocated: "free, and nobody held it",
  Starting: "held before the job ran",
  Idle: "held, and doing nothing",
  Hung: "the run had stopped",
  Unknown: "no telemetry covers it",
  Active: "however lightly used",
};

/** @param {{statement: Statement}} props */
export function Waterfall({ statement: { total, currency } }) {
  const steps = stepsOf(total);
  const whole = Number(steps[0].seconds) + Number(total.split.oversold);
  let left = 0;
  const rows = steps.map(({ name, tone, seconds, cost, href, level, adds }) => {
    const size = Number(seconds);
    const from = level ? 0 : adds ? left : left - size;
    left = level || adds ? from + size : from;
    return html`<a class=${level && "level"} href=${href}>
      <span>${name}<small>${meanings[name]}</small></span>
      <span class="fall"><i style=${{ width: share(from, whole) }}></i><span style=${{ ...painted(tone), width: share(size, whole) }}></span></span>
      <span class="figure part">${percent(size, steps[0].seconds ?? 0)}</span>
      <span class="figure">${level ? "" : adds ? "+" : "−"}${hours(seconds ?? "0")}</span>
      <span class="figure">${cost === undefined ? "" : cost === null ? known("unpriced") : grouped(cost)}</span>
    </a>`;
  });
  return html`<div class="waterfall">
    <div class="quiet"><span></span><span class="fall"></span><span class="figure part">Share</span><span class="figure">GPU-hours</span><span class="figure">${currency ?? "Cost"}</span></div>
    ${rows}
  </div>`;
}
