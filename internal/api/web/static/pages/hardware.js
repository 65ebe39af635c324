// Nodes and GPUs, by the damage that they did to jobs.

import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { to, toJob, whatIf, windowParams } from "../lib/route.js";
import { count, grouped, hours, money, windowOf } from "../lib/spell.js";
import { meter } from "../parts/bars.js";
import { lossOf } from "../parts/finding-list.js";
import { gpuName } from "../parts/history.js";
import { badge, Card, Command, Empty, Heading, known, link, Stats, Warnings, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";

const limit = 50;
/** A node's own page names this many of the jobs that it harmed. */
const maxJobs = 100;

/** @param {Params} [params] @returns {Answer<DamageList>} */
const useDamage = (params) => useAnswer("nodes", { ...windowParams(), ...whatIf(), ...params });

/** @param {Damage} damage */
const didHarm = (damage) => damage.faults + damage.findings.length > 0;

/** @param {string[]} ids @param {number} [most] */
function jobLinks(ids, most = 3) {
  /** @param {string} id */
  const address = (id) => (id.startsWith("run ") ? to("runs", { run: id.slice(4) }) : toJob(id));
  const links = ids.slice(0, most).map((id, i) => html`${i > 0 && ", "}${link(address(id), id)}`);
  return ids.length === 0 ? "–" : html`${links}${ids.length > most && ` +${ids.length - most}`}`;
}

/**
 * @template {Damage} Row
 * @param {string | null} currency
 * @param {(damage: Row, figure: string) => Children} [shown]
 * @returns {import("../parts/table.js").Column<Row>[]}
 */
const damageColumns = (currency, shown = (_, figure) => figure) => [
  [
    "Trouble",
    (d) =>
      html`${d.fault_names.slice(0, 3).join(", ") || (d.repeats ? "" : "–")} ${d.open_faults > 0 && badge("open", "bad")} ${d.repeats && badge("repeats", "warn")}`,
    "wraps",
  ],
  ["Killed", (d) => jobLinks(d.jobs_killed), "wraps"],
  ["Slowed", (d) => jobLinks(d.jobs_slowed), "wraps"],
  ["GPU-hours lost", (d) => shown(d, hours(d.gpu_seconds)), "figure"],
  [`Cost ${currency ?? ""}`, (d) => shown(d, money(d.cost)), "figure"],
];

/** @param {ledger_NodeDamage} damage @param {string} figure */
const toNode = ({ node }, figure) => link(to("fleet", { node }), known(figure));

export function DamagePage() {
  const answer = useDamage(page(limit));
  const list = answer.data;
  /** @param {DamageList} list */
  function draw({ nodes, damaged, currency, warnings }) {
    /** @param {Damage} damage */
    const size = (damage) => Number(currency ? damage.cost : damage.gpu_seconds);
    if (damaged === 0)
      return html`<${Empty} title="No node is known to have done harm">Faults come from agents, kernel logs and dcgm-exporter, and slow nodes from training runs. Try a longer time range.<//>`;
    return html`<${Card} title="Hardware by damage" note="Faults of users' own code do not count. Choose a node for the command that drains it.">
        ${table("Hardware by damage", nodes.filter(didHarm), [
          ["Node", (n) => html`${link(to("fleet", { node: n.node }), n.node)}<div class="quiet">${n.model}</div>`],
          ["Damage", (n) => meter(size(n), size(nodes[0]), "Damage", "wasted"), "bar slim minor"],
          ...damageColumns(currency, toNode),
          ["What to do", (n) => n.advice ?? "Watch it.", "prose"],
        ])}
        <${Pager} count=${damaged} limit=${limit} />
      <//>
      <${Warnings} warnings=${warnings} />`;
  }
  return html`<${Heading} question="Which node should be pulled?" answer=${list && summary(list)} note=${list && windowOf(list)} />${when(answer, draw)}`;
}

/** @param {DamageList} list */
function summary({ nodes: [worst], damaged, node_count: all, currency }) {
  if (damaged === 0) return `None of the ${count(all, "node")}.`;
  const first = worst && Number(worst.gpu_seconds) > 0 ? ` ${worst.node} cost jobs ${lossOf(worst, currency)}.` : "";
  return `${grouped(damaged)} of ${count(all, "node")} had a fault or slowed a job.${first}`;
}

/** The list cannot be asked for one node, and those that did harm come first. */
const maxDamaged = 500;

/** Null if it did no harm. @param {string} node */
export function useNodeDamage(node) {
  const { data: list } = useDamage({ limit: maxDamaged });
  const damage = list?.nodes.find((other) => other.node.toLowerCase() === node.toLowerCase());
  if (!list || !damage || !didHarm(damage)) return null;
  return { list, damage, sentence: Number(damage.gpu_seconds) > 0 ? ` It has cost jobs ${lossOf(damage, list.currency)}.` : "" };
}

/** @param {{list: DamageList, damage: ledger_NodeDamage, gpus: LiveGPU[]}} props */
export function NodeDamage({ list: data, damage, gpus }) {
  const stats = [
    { name: "Cost to jobs", value: money(damage.cost), unit: data.currency, note: `${hours(damage.gpu_seconds)} GPU-hours` },
    { name: "Faults", value: grouped(damage.faults), note: `${grouped(damage.open_faults)} still open` },
    { name: "Jobs killed", value: grouped(damage.jobs_killed.length), note: jobLinks(damage.jobs_killed, maxJobs) },
    { name: "Jobs slowed", value: grouped(damage.jobs_slowed.length), note: jobLinks(damage.jobs_slowed, maxJobs) },
  ];
  return html`<${Card} title="Damage" note=${windowOf(data)}>
    <${Stats} stats=${stats} />
    ${damage.advice && html`<p class="notice warn">${damage.advice}</p>`}
    ${damage.command && html`<${Command} text=${damage.command} />`}
    ${damage.gpus.length > 0 && table("Damage by GPU", damage.gpus, [["GPU", ({ gpu }) => html`<span title=${gpu}>${gpuName(gpu, gpus)}</span>`], ...damageColumns(data.currency)])}
  <//>`;
}
