// The heat map in words: what needs a look, and who holds the GPUs.

import { html } from "../lib/html.js";
import { to, toJob, toJobs } from "../lib/route.js";
import { count, grouped, listed, ranges, reading } from "../lib/spell.js";
import { Legend, Stack } from "./bars.js";
import { troubleOf } from "./fleet-map.js";
import { badge, Card, link } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const limit = 6;

/** The most urgent first. @type {Record<string, Parameters<typeof badge>>} */
const troubles = { fault: ["fault", "bad"], hung: ["hung", "bad"], idle: ["held but idle", "warn"], silent: ["not reporting"] };

/** What the GPUs of the fleet, or of one node, are doing. @param {Fleet["total"]} total */
export function fleetSummary({ gpus, active, hung, held_idle: idle, unknown, faulty }) {
  /** @param {number} n @param {string} one @param {string} more */
  const some = (n, one, more) => (n > 0 ? [`${grouped(n)} ${n === 1 ? one : more}`] : []);
  const troubles = [
    ...some(hung, "is hung", "are hung"),
    ...some(idle, "is held but idle", "are held but idle"),
    ...some(faulty, "has a fault", "have a fault"),
  ];
  let use = `${grouped(active - hung)} of ${count(gpus, "GPU")} ${gpus === 1 ? "is" : "are"} working.`;
  if (unknown === gpus) use = `None of the ${count(gpus, "GPU")} reports, so what they do is unknown.`;
  if (gpus === 0) use = "No GPU has been heard of.";
  return troubles.length > 0 ? `${use} ${listed(troubles)}.` : use;
}

/** @param {Tenant[]} holders */
export function holderLinks(holders) {
  return holders.map(
    ({ name, job, account }, i) => html`${i > 0 && ", "}${job ? link(toJob(job), name) : name}${account && ` (${account})`}`,
  );
}

/** @param {{fleet: Fleet}} props */
export function Troubles({ fleet }) {
  const all = fleet.nodes.flatMap((node) =>
    [...Map.groupBy(node.state.keys(), (gpu) => troubleOf(fleet, node, gpu))].flatMap(([trouble, gpus]) =>
      trouble ? { node, trouble, gpus } : [],
    ),
  );
  // These have no cell: they are of a switch, a port, or a GPU that is not among those that report.
  all.push(...fleet.nodes.filter((node) => node.node_faults.length > 0).map((node) => ({ node, trouble: "fault", gpus: [] })));
  const rows = Object.keys(troubles).flatMap((trouble) => all.filter((row) => row.trouble === trouble));
  if (rows.length === 0)
    return html`<${Card} title="Needs a look"><p class="quiet">Nothing. Every GPU reports, and none is faulty, hung or held idle.</p><//>`;
  /** @param {(typeof rows)[0]} row */
  const holders = ({ node, gpus }) => [...new Set(gpus.flatMap((gpu) => fleet.holders[node.holder[gpu] ?? -1] ?? []))];
  /** @param {(typeof rows)[0]} row */
  function which({ node, trouble, gpus }) {
    if (gpus.length === 0) return node.node_faults[0];
    if (node.holders_by_count && (trouble === "idle" || trouble === "hung")) return `${gpus.length} of its GPUs`;
    return `${gpus.length === 1 ? "GPU" : "GPUs"} ${ranges(gpus)}`;
  }
  /** @param {(typeof rows)[0]} row */
  function heldBy(row) {
    if (holders(row).length > 0) return holderLinks(holders(row));
    const isSeen = row.gpus.some((gpu) => row.node.state[gpu] !== "unknown");
    return isSeen && !row.node.holders_by_count ? "nobody" : null;
  }
  return html`<${Card} title="Needs a look">
    ${table("Needs a look", pageOf(rows, limit, "troubles"), [
      ["What", ({ trouble }) => badge(...troubles[trouble])],
      ["Node", ({ node }) => link(to("fleet", { node: node.name }), node.name)],
      ["Which", which, rows.some(({ gpus }) => gpus.length === 0) ? "minor wraps" : "minor"],
      ["Held by", heldBy, "wraps"],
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

/** @param {{fleet: Fleet}} props */
export function Holders({ fleet }) {
  const held = fleet.nodes.flatMap((node) =>
    node.holder.flatMap((place, gpu) =>
      place === null ? [] : { holder: fleet.holders[place], trouble: troubleOf(fleet, node, gpu), busy: node.utilization_percent[gpu] },
    ),
  );
  const rows = [...Map.groupBy(held, ({ holder }) => holder.account ?? holder.name).values()].sort((a, b) => b.length - a.length);
  if (rows.length === 0) return html`<${Card} title="Held now"><p class="quiet">No GPU is known to be held.</p><//>`;
  /** @param {typeof held} gpus */
  const parts = (gpus) => uses.map((use) => ({ ...use, size: gpus.filter(({ trouble }) => trouble === use.trouble).length }));
  /** @param {typeof held} gpus */
  function meanBusy(gpus) {
    const values = gpus.flatMap(({ busy }) => busy ?? []);
    return reading(values.length > 0 ? values.reduce((a, b) => a + b) / values.length : null, "%");
  }
  /** @param {Tenant} holder @param {string} text */
  const jobs = ({ account }, text) => (account ? link(toJobs({ account, outcome: "running" }), text) : text);
  return html`<${Card} title="Held now" actions=${html`<${Legend} parts=${parts(held).filter(({ size }) => size > 0)} />`}>
    ${table("Held now", pageOf(rows, limit, "holders"), [
      ["Account", ([{ holder }]) => jobs(holder, holder.account ?? holder.name)],
      ["Use", (gpus) => html`<${Stack} parts=${parts(gpus)} whole=${rows[0].length} />`, "bar half"],
      ["GPUs", (gpus) => jobs(gpus[0].holder, grouped(gpus.length)), "figure"],
      ["Busy", meanBusy, "figure"],
    ])}
    <${Pager} count=${rows.length} limit=${limit} name="holders" />
  <//>`;
}
