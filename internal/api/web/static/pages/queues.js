// The Queues tab: quotas, and how long jobs wait.

import { useAnswer } from "../lib/answer.js";
import { count, duration, grouped } from "../lib/format.js";
import { html } from "../lib/html.js";
import { addUp } from "../lib/numbers.js";
import { filters, param, selection, toJobs } from "../lib/route.js";
import { Legend, Stack } from "../parts/bars.js";
import { FilterChips } from "../parts/filters.js";
import { badge, Card, Empty, Heading, link, seeSetUp, showAnswer, Warnings } from "../parts/layout.js";
import { Pager, pageParams, table } from "../parts/table.js";

const limit = 100;

/** The API groups waits by these numbers of GPUs. */
const jobSizes = ["1", "2-4", "5-8", "9-32", "33+"];

/** @typedef {import("../parts/table.js").Column<Queue>} QueueColumn */

export function Queues() {
  const where = filters().filter((filter) => /^(account|cluster|queue)=/.test(filter));
  const note = where.length < filters().length && "Only the filters by account, cluster and queue apply here.";
  // The answer has no total, so one more row is asked for, which shows whether there is a next page.
  /** @type {Answer<{queues: Queue[], warnings: string[]}>} */
  const answer = useAnswer("queues", { ...selection(), where, ...pageParams(limit + 1) });
  /** @param {{queues: Queue[], warnings: string[]}} list */
  function draw({ queues, warnings }) {
    if (queues.length === 0) {
      return html`<${Empty} title="No queues yet">
        No job names one.${seeSetUp("To import jobs or follow a scheduler")}
      <//>`;
    }
    const shown = queues.slice(0, limit);
    return html`
      <${Quotas} queues=${shown} />
      <${Waits} queues=${shown} />
      <${Pager} count=${Number(param("offset")) + queues.length} limit=${limit} />
      <${Warnings} warnings=${warnings} />`;
  }
  return html`
    <${Heading} question="Who is waiting, and for how long?" answer=${answer.data && summary(answer.data.queues)}
      note=${note}>
      <div class="actions"><${FilterChips} /></div>
    <//>
    ${showAnswer(answer, draw)}`;
}

/** @param {Queue[]} queues */
function summary(queues) {
  const waiting = queues.filter((queue) => queue.waiting_jobs > 0);
  if (waiting.length === 0) return "No job is waiting.";
  const [worst] = waiting.sort((a, b) => Number(b.waiting_gpus) - Number(a.waiting_gpus));
  const verb = worst.waiting_jobs === 1 ? "waits" : "wait";
  const demand = `${count(worst.waiting_jobs, "job")} ${verb} for ${count(worst.waiting_gpus, "GPU")}`;
  return `The longest line is ${nameOf(worst)}: ${demand}, the oldest for ${duration(worst.longest_waiting_seconds)}.`;
}

/** @param {Queue} queue */
function nameOf({ kind, name }) {
  if (kind === "qos") return `QoS ${name}`;
  return name ?? "(no queue)";
}

/**
 * Links to a queue's jobs, or to those with one outcome.
 * @param {Queue} queue
 * @param {Children} content
 * @param {string} [outcome]
 */
function jobsLink({ kind, name, cluster }, content, outcome) {
  /** @type {Record<string, string | null>} */
  const key = kind === "qos" ? { qos: name } : { queue: name };
  if (cluster) key.cluster = cluster;
  if (outcome) key.outcome = outcome;
  return link(toJobs(key), content);
}

/**
 * @param {Queue[]} queues
 * @returns {(QueueColumn | false)[]}
 */
function nameColumns(queues) {
  const spansClusters = queues.some((queue) => queue.cluster !== queues[0].cluster);
  return [
    ["Queue", (queue) => jobsLink(queue, nameOf(queue))],
    spansClusters && ["Cluster", (queue) => queue.cluster ?? "–"],
  ];
}

/** @param {Queue} queue */
function quotaParts(queue) {
  const used = Number(queue.used_gpus);
  return [
    { name: "Used", tone: "active", size: used },
    { name: "Quota left", tone: "unallocated", size: Math.max(0, Number(queue.quota_gpus) - used) },
    { name: "Asked for by waiting jobs", tone: "idle", size: Number(queue.waiting_gpus) },
  ];
}

/** @param {Queue} queue */
const quotaCell = (queue) =>
  html`${queue.over_quota && badge("over quota", "bad")} ${grouped(queue.quota_gpus ?? "–")}`;

/** @param {Queue} queue */
function commonestReason(queue) {
  const byCount = Object.entries(queue.waiting_reasons ?? {}).sort(([, a], [, b]) => b - a);
  const [reason] = byCount.at(0) ?? [""];
  return reason;
}

/** @param {{queues: Queue[]}} props */
function Quotas({ queues }) {
  /** @param {Queue} queue */
  const barLength = (queue) => addUp(quotaParts(queue).map((part) => part.size));
  const longest = Math.max(...queues.map(barLength));
  return html`<${Card} title="Quota against use" note="As last seen, in GPUs">
    ${table("Quota against use", queues, [
      ...nameColumns(queues),
      ["Use", (queue) => html`<${Stack} parts=${quotaParts(queue)} whole=${longest} />`, "bar wide"],
      ["Used", (queue) => jobsLink(queue, grouped(queue.used_gpus), "running"), "figure"],
      ["Quota", quotaCell, "figure"],
      ["Guaranteed", (queue) => grouped(queue.guaranteed_gpus ?? "–"), "figure minor"],
      ["Asked for", (queue) => jobsLink(queue, grouped(queue.waiting_gpus), "pending"), "figure"],
      ["Jobs running", (queue) => jobsLink(queue, grouped(queue.running_jobs), "running"), "figure"],
      ["Waiting", (queue) => jobsLink(queue, grouped(queue.waiting_jobs), "pending"), "figure"],
      ["Longest", (queue) => jobsLink(queue, duration(queue.longest_waiting_seconds), "pending"), "figure"],
      ["Why", commonestReason],
    ])}
    <${Legend} parts=${quotaParts(queues[0])} />
  <//>`;
}

/** @param {Wait} wait */
function waitParts({ median_seconds: median, p95_seconds: p95 }) {
  return [
    { name: "Median", tone: "active", size: Number(median), text: duration(median) },
    { name: "95th percentile", tone: "starting", size: Number(p95) - Number(median), text: duration(p95) },
  ];
}

/**
 * @param {Queue} queue
 * @param {Wait | undefined} wait
 */
function waitCell(queue, wait) {
  if (!wait?.attempts) return "–";
  const text = html`${duration(wait.median_seconds)} <span class="quiet">/ ${duration(wait.p95_seconds)}</span>`;
  return jobsLink(queue, text);
}

/**
 * @param {Queue} queue
 * @param {string} size
 */
const waitOfSize = (queue, size) => queue.wait_by_size.find(({ gpus }) => gpus === size);

/**
 * @param {string} size
 * @returns {QueueColumn}
 */
const sizeColumn = (size) => [count(size, "GPU"), (queue) => waitCell(queue, waitOfSize(queue, size)), "figure"];

/** @param {{queues: Queue[]}} props */
function Waits({ queues }) {
  const longest = Math.max(...queues.map((queue) => Number(queue.wait.p95_seconds)));
  const usedSizes = jobSizes.filter((size) => queues.some((queue) => waitOfSize(queue, size)));
  const note = "Median / 95th percentile, of the jobs that started in the time range";
  return html`<${Card} title="Waits by size of job" note=${note}>
    ${table("Waits by size of job", queues, [
      ...nameColumns(queues),
      ["Started", (queue) => jobsLink(queue, grouped(queue.wait.attempts)), "figure minor"],
      ["Wait", (queue) => html`<${Stack} parts=${waitParts(queue.wait)} whole=${longest} />`, "bar wide"],
      ["All sizes", (queue) => waitCell(queue, queue.wait), "figure"],
      ...usedSizes.map(sizeColumn),
    ])}
    <${Legend} parts=${waitParts(queues[0].wait).map(({ name, tone }) => ({ name, tone }))} />
  <//>`;
}
