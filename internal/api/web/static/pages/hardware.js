// Nodes and GPUs, by the damage that they did to jobs.

import { useAnswer } from "../lib/answer.js";
import { count, gpuHours, grouped, hours, money, noneOf, windowOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { to, toJob, toNode, whatIf, windowParams } from "../lib/route.js";
import { meter } from "../parts/bars.js";
import { lossOf } from "../parts/finding-list.js";
import { Command } from "../parts/forms.js";
import { gpuName } from "../parts/history.js";
import {
  badge,
  Card,
  commaSeparated,
  Empty,
  Heading,
  link,
  markMissing,
  Stats,
  showAnswer,
  Warnings,
} from "../parts/layout.js";
import { Pager, pageParams, table } from "../parts/table.js";

const limit = 50;
/** A node's own page names this many of the jobs that it harmed. */
const maxJobs = 100;

/**
 * @param {Params} [params]
 * @returns {Answer<DamageList>}
 */
const useDamage = (params) => useAnswer("nodes", { ...windowParams(), ...whatIf(), ...params });

/** @param {Damage} damage */
const didHarm = (damage) => damage.faults + damage.findings.length > 0;

/**
 * @param {string[]} ids ids of jobs, or "run NAME" for a run with no job
 * @param {number} [max]
 */
function jobLinks(ids, max = 3) {
  if (ids.length === 0) return "–";
  const runPrefix = "run ";
  /** @param {string} id */
  const address = (id) => (id.startsWith(runPrefix) ? to("runs", { run: id.slice(runPrefix.length) }) : toJob(id));
  const links = ids.slice(0, max).map((id) => link(address(id), id));
  return html`${commaSeparated(links)}${ids.length > max && ` +${ids.length - max}`}`;
}

/** @param {Damage} damage */
function troubleCell({ fault_names: names, open_faults: openFaults, repeats }) {
  const placeholder = repeats ? "" : "–";
  const faults = names.slice(0, 3).join(", ") || placeholder;
  return html`${faults} ${openFaults > 0 && badge("open", "bad")} ${repeats && badge("repeats", "warn")}`;
}

/**
 * Returns the columns that the tables of nodes and of GPUs share.
 * @template {Damage} Row
 * @param {string | null} currency
 * @param {(damage: Row, figure: string) => Children} [figureCell]
 * @returns {import("../parts/table.js").Column<Row>[]}
 */
function damageColumns(currency, figureCell = (_, figure) => figure) {
  return [
    ["Trouble", troubleCell, "wraps"],
    ["Killed", (damage) => jobLinks(damage.jobs_killed), "wraps"],
    ["Slowed", (damage) => jobLinks(damage.jobs_slowed), "wraps"],
    ["GPU-hours lost", (damage) => figureCell(damage, hours(damage.gpu_seconds)), "figure"],
    [`Cost ${currency ?? ""}`, (damage) => figureCell(damage, money(damage.cost)), "figure"],
  ];
}

export function DamageTab() {
  const answer = useDamage(pageParams(limit));
  const list = answer.data;
  return html`
    <${Heading} question="Which node should be pulled?" answer=${list && summary(list)}
      note=${list && windowOf(list)} />
    ${showAnswer(answer, (data) => html`<${DamageTable} list=${data} />`)}`;
}

/** @param {{list: DamageList}} props */
function DamageTable({ list: { nodes, damaged, currency, warnings } }) {
  if (damaged === 0) {
    return html`<${Empty} title="No node is known to have done harm">
      Faults come from agents, kernel logs and dcgm-exporter, and slow nodes from training runs.${" "}
      Try a longer time range.
    <//>`;
  }
  /** @param {Damage} damage */
  const sizeOf = (damage) => Number(currency ? damage.cost : damage.gpu_seconds);
  /**
   * @param {findings_NodeDamage} damage
   * @param {string} figure
   */
  const figureCell = ({ node }, figure) => link(toNode(node), markMissing(figure));
  const note = "Faults of users' own code do not count. Choose a node for the command that drains it.";
  return html`
    <${Card} title="Hardware by damage" note=${note}>
      ${table("Hardware by damage", nodes.filter(didHarm), [
        ["Node", ({ node, model }) => html`${link(toNode(node), node)}<div class="quiet">${model}</div>`],
        ["Damage", (damage) => meter(sizeOf(damage), sizeOf(nodes[0]), "Damage", "wasted"), "bar slim minor"],
        ...damageColumns(currency, figureCell),
        ["What to do", ({ advice }) => advice ?? "Watch it.", "prose"],
      ])}
      <${Pager} count=${damaged} limit=${limit} />
    <//>
    <${Warnings} warnings=${warnings} />`;
}

/** @param {DamageList} list */
function summary({ nodes: [worst], damaged, node_count: total, currency }) {
  if (damaged === 0) return `${noneOf(total, "node")}.`;
  const sentence = `${grouped(damaged)} of ${count(total, "node")} had a fault or slowed a job.`;
  if (worst && Number(worst.gpu_seconds) > 0) return `${sentence} ${worst.node} cost jobs ${lossOf(worst, currency)}.`;
  return sentence;
}

/** The API cannot be asked for one node's damage, so a node is looked for among this many of the worst. */
const maxDamaged = 500;

/**
 * Returns a node's damage, and a sentence about it for the heading. It returns null if the node did no harm.
 * @param {string} node
 */
export function useNodeDamage(node) {
  const { data: list } = useDamage({ limit: maxDamaged });
  const damage = list?.nodes.find((other) => other.node.toLowerCase() === node.toLowerCase());
  if (!list || !damage || !didHarm(damage)) return null;
  const sentence = Number(damage.gpu_seconds) > 0 ? ` It has cost jobs ${lossOf(damage, list.currency)}.` : "";
  return { list, damage, sentence };
}

/** @param {{list: DamageList, damage: findings_NodeDamage, gpus: LiveGPU[]}} props */
export function NodeDamage({ list, damage, gpus }) {
  const { jobs_killed: killed, jobs_slowed: slowed } = damage;
  const stats = [
    { name: "Cost to jobs", value: money(damage.cost), unit: list.currency, note: gpuHours(damage.gpu_seconds) },
    { name: "Faults", value: grouped(damage.faults), note: `${grouped(damage.open_faults)} still open` },
    { name: "Jobs killed", value: grouped(killed.length), note: jobLinks(killed, maxJobs) },
    { name: "Jobs slowed", value: grouped(slowed.length), note: jobLinks(slowed, maxJobs) },
  ];
  const gpuTable = table("Damage by GPU", damage.gpus, [
    ["GPU", ({ gpu }) => html`<span title=${gpu}>${gpuName(gpu, gpus)}</span>`],
    ...damageColumns(list.currency),
  ]);
  return html`<${Card} title="Damage" note=${windowOf(list)}>
    <${Stats} stats=${stats} />
    ${damage.advice && html`<p class="notice warn">${damage.advice}</p>`}
    ${damage.command && html`<${Command} text=${damage.command} />`}
    ${damage.gpus.length > 0 && gpuTable}
  <//>`;
}
