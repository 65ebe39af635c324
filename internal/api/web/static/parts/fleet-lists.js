// The tables below the fleet's heat map: which GPUs need a look, and who holds the GPUs.

import { count, grouped, isOrAre, listed, ranges, reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { addUp } from "../lib/numbers.js";
import { toJob, toJobs, toNode } from "../lib/route.js";
import { Legend, Stack } from "./bars.js";
import { holderOf, ownerName, troubleOf } from "./fleet-map.js";
import { badge, Card, commaSeparated, link, remark } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const limit = 6;

/** The most urgent trouble comes first. */
const troubleBadges = {
  fault: () => badge("fault", "bad"),
  hung: () => badge("hung", "bad"),
  idle: () => badge("held but idle", "warn"),
  silent: () => badge("not reporting"),
};

/** @typedef {keyof typeof troubleBadges} Trouble */
/** @typedef {{node: FleetNode, trouble: Trouble, gpus: number[]}} TroubleRow */
/** @typedef {{holder: Tenant, trouble: Trouble | null, busy: number | null}} HeldGPU */

/**
 * Says what the GPUs of the fleet, or of one node, are doing.
 * @param {Fleet["total"]} total
 */
export function fleetSummary(total) {
  const { hung, held_idle: idle, faulty } = total;
  const troubles = [];
  if (hung > 0) troubles.push(`${grouped(hung)} ${isOrAre(hung)} hung`);
  if (idle > 0) troubles.push(`${grouped(idle)} ${isOrAre(idle)} held but idle`);
  if (faulty > 0) troubles.push(`${grouped(faulty)} ${faulty === 1 ? "has" : "have"} a fault`);
  const working = workingSentence(total);
  return troubles.length > 0 ? `${working} ${listed(troubles)}.` : working;
}

/** @param {Fleet["total"]} total */
function workingSentence({ gpus, active, hung, unknown }) {
  if (gpus === 0) return "No GPU has been heard of.";
  if (unknown === gpus && gpus === 1) return "The only GPU does not report, so what it does is unknown.";
  if (unknown === gpus) return `None of the ${count(gpus, "GPU")} reports, so what they do is unknown.`;
  return `${grouped(active - hung)} of ${count(gpus, "GPU")} ${isOrAre(gpus)} working.`;
}

/** @param {Tenant[]} holders */
export function holderLinks(holders) {
  const links = holders.map(({ name, job, account }) => {
    const holder = job ? link(toJob(job), name) : name;
    return html`${holder}${account && ` (${account})`}`;
  });
  return commaSeparated(links);
}

/**
 * Returns a row for each kind of trouble on each node, most urgent first.
 * @param {Fleet} fleet
 */
function troubleRows(fleet) {
  /** @type {TroubleRow[]} */
  const rows = [];
  for (const node of fleet.nodes) {
    const gpusByTrouble = Map.groupBy(node.state.keys(), (gpu) => troubleOf(fleet, node, gpu));
    for (const [trouble, gpus] of gpusByTrouble) {
      if (trouble) rows.push({ node, trouble, gpus });
    }
  }
  // A node's own faults have no cell in the heat map: they concern a switch, a port or a GPU that does not report.
  for (const node of fleet.nodes) {
    if (node.node_faults.length > 0) rows.push({ node, trouble: "fault", gpus: [] });
  }
  return Object.keys(troubleBadges).flatMap((trouble) => rows.filter((row) => row.trouble === trouble));
}

/** @param {TroubleRow} row */
function whichCell({ node, trouble, gpus }) {
  if (gpus.length === 0) return node.node_faults[0];
  if (node.holders_by_count && (trouble === "idle" || trouble === "hung")) return `${gpus.length} of its GPUs`;
  return `${gpus.length === 1 ? "GPU" : "GPUs"} ${ranges(gpus)}`;
}

/**
 * @param {Fleet} fleet
 * @param {TroubleRow} row
 */
function heldByCell(fleet, { node, gpus }) {
  const holders = new Set(gpus.flatMap((gpu) => holderOf(fleet, node, gpu) ?? []));
  if (holders.size > 0) return holderLinks([...holders]);
  const anyReports = gpus.some((gpu) => node.state[gpu] !== "unknown");
  return anyReports && !node.holders_by_count ? "nobody" : null;
}

/** @param {{fleet: Fleet}} props */
export function Troubles({ fleet }) {
  const rows = troubleRows(fleet);
  if (rows.length === 0) {
    return html`<${Card} title="Needs a look">
      <p class="quiet">Nothing. Every GPU reports, and none is faulty, hung or held idle.</p>
    <//>`;
  }
  const hasNodeFaults = rows.some(({ gpus }) => gpus.length === 0);
  return html`<${Card} title="Needs a look">
    ${table("Needs a look", pageOf(rows, limit, "troubles"), [
      ["What", ({ trouble }) => troubleBadges[trouble]()],
      ["Node", ({ node }) => link(toNode(node.name), node.name)],
      ["Which", whichCell, hasNodeFaults ? "minor wraps" : "minor"],
      ["Held by", (row) => heldByCell(fleet, row), "wraps"],
    ])}
    <${Pager} count=${rows.length} limit=${limit} name="troubles" />
  <//>`;
}

const uses = [
  { name: "Working", tone: "active", trouble: null },
  { name: "Idle", tone: "idle", trouble: "idle" },
  { name: "Hung", tone: "hung", trouble: "hung" },
  { name: "Faulty", tone: "lost", trouble: "fault" },
  { name: "Unknown", tone: "unknown", trouble: "silent" },
];

/** @param {Fleet} fleet */
function heldGPUs(fleet) {
  /** @type {HeldGPU[]} */
  const held = [];
  for (const node of fleet.nodes) {
    for (const gpu of node.holder.keys()) {
      const holder = holderOf(fleet, node, gpu);
      if (holder) held.push({ holder, trouble: troubleOf(fleet, node, gpu), busy: node.utilization_percent[gpu] });
    }
  }
  return held;
}

/** @param {HeldGPU[]} gpus */
function partsByUse(gpus) {
  return uses.map((use) => ({ ...use, size: gpus.filter(({ trouble }) => trouble === use.trouble).length }));
}

/** @param {HeldGPU[]} gpus */
function meanBusy(gpus) {
  const values = gpus.flatMap(({ busy }) => busy ?? []);
  return reading(values.length > 0 ? addUp(values) / values.length : null, "%");
}

/**
 * @param {Tenant} holder
 * @param {string} text
 */
function runningJobsLink({ account }, text) {
  return account ? link(toJobs({ account, outcome: "running" }), text) : text;
}

/** @param {{fleet: Fleet}} props */
export function Holders({ fleet }) {
  const held = heldGPUs(fleet);
  if (held.length === 0) return html`<${Card} title="Held now">${remark("No GPU is known to be held.")}<//>`;

  const byOwner = Map.groupBy(held, ({ holder }) => ownerName(holder));
  const rows = [...byOwner.values()].sort((a, b) => b.length - a.length);
  const legend = html`<${Legend} parts=${partsByUse(held).filter(({ size }) => size > 0)} />`;
  return html`<${Card} title="Held now" actions=${legend}>
    ${table("Held now", pageOf(rows, limit, "holders"), [
      ["Account", ([{ holder }]) => runningJobsLink(holder, ownerName(holder))],
      ["Use", (gpus) => html`<${Stack} parts=${partsByUse(gpus)} whole=${rows[0].length} />`, "bar half"],
      ["GPUs", (gpus) => runningJobsLink(gpus[0].holder, grouped(gpus.length)), "figure"],
      ["Busy", meanBusy, "figure"],
    ])}
    <${Pager} count=${rows.length} limit=${limit} name="holders" />
  <//>`;
}
