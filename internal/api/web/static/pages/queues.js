import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { filters, selection, toJobs } from "../lib/route.js";
import { count, grouped, span } from "../lib/spell.js";
import { Legend, Stack } from "../parts/bars.js";
import { Chips } from "../parts/filters.js";
import { badge, Card, Empty, Heading, link, seeSetUp, Warnings, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";

const limit = 100;
const sizes = ["1", "2-4", "5-8", "9-32", "33+"];

export function Queues() {
  const applying = filters().filter((filter) => /^(account|cluster|queue)=/.test(filter));
  const note = applying.length < filters().length && "Only the filters by account, cluster and queue apply here.";
  /** @type {Answer<{queues: Queue[], warnings: string[]}>} */
  const answer = useAnswer("queues", { ...selection(), where: applying, ...page(limit + 1) }); // the one more shows that there is a next page
  return html`<${Heading} question="Who is waiting, and for how long?" answer=${answer.data && summary(answer.data.queues)} note=${note}><div class="actions"><${Chips} /></div><//>
    ${when(answer, ({ queues, warnings }) => {
      if (queues.length === 0)
        return html`<${Empty} title="No queues yet">No job names one.${seeSetUp("To import jobs or follow a scheduler")}<//>`;
      const shown = queues.slice(0, limit);
      return html`<${Use} queues=${shown} /><${Waits} queues=${shown} /><${Pager} count=${Number(page(limit).offset) + queues.length} limit=${limit} /><${Warnings} warnings=${warnings} />`;
    })}`;
}

/** @param {Queue[]} queues */
function summary(queues) {
  const [worst] = queues.filter((queue) => queue.waiting_jobs > 0).sort((a, b) => Number(b.waiting_gpus) - Number(a.waiting_gpus));
  if (!worst) return "No job is waiting.";
  const verb = worst.waiting_jobs === 1 ? "waits" : "wait";
  return `The longest line is ${nameOf(worst)}: ${count(worst.waiting_jobs, "job")} ${verb} for ${grouped(worst.waiting_gpus)} GPU${worst.waiting_gpus === "1" ? "" : "s"}, the oldest for ${span(worst.longest_waiting_seconds)}.`;
}

/** @param {Queue} queue */
const nameOf = ({ kind, name }) => (kind === "qos" ? `QoS ${name}` : (name ?? "(no queue)"));

/** @param {Queue} queue @param {string} [outcome] */
function jobsOf({ kind, name, cluster }, outcome) {
  return toJobs({ [kind === "qos" ? "qos" : "queue"]: name, ...(cluster && { cluster }), ...(outcome && { outcome }) });
}

/** @param {Queue[]} queues @returns {(import("../parts/table.js").Column<Queue> | false)[]} */
const naming = (queues) => [
  ["Queue", (queue) => link(jobsOf(queue), nameOf(queue))],
  queues.some((queue) => queue.cluster !== queues[0].cluster) && ["Cluster", (queue) => queue.cluster ?? "–"],
];

/** @param {{queues: Queue[]}} props */
function Use({ queues }) {
  const whole = Math.max(
    ...queues.map((queue) => Math.max(Number(queue.quota_gpus), Number(queue.used_gpus)) + Number(queue.waiting_gpus)),
  );
  /** @param {Queue} [queue] */
  const parts = (queue) => [
    { name: "Used", tone: "active", size: Number(queue?.used_gpus) },
    { name: "Quota left", tone: "unallocated", size: Math.max(0, Number(queue?.quota_gpus) - Number(queue?.used_gpus)) },
    { name: "Asked for by waiting jobs", tone: "idle", size: Number(queue?.waiting_gpus) },
  ];
  /** @param {Queue} queue */
  const commonest = (queue) => Object.entries(queue.waiting_reasons ?? {}).sort(([, a], [, b]) => b - a)[0]?.[0] ?? "";
  return html`<${Card} title="Quota against use" note="As last seen, in GPUs">
    ${table("Quota against use", queues, [
      ...naming(queues),
      ["Use", (queue) => html`<${Stack} parts=${parts(queue)} whole=${whole} />`, "bar wide"],
      ["Used", (queue) => link(jobsOf(queue, "running"), grouped(queue.used_gpus)), "figure"],
      ["Quota", (queue) => html`${queue.over_quota && badge("over quota", "bad")} ${grouped(queue.quota_gpus ?? "–")}`, "figure"],
      ["Guaranteed", (queue) => grouped(queue.guaranteed_gpus ?? "–"), "figure minor"],
      ["Asked for", (queue) => link(jobsOf(queue, "pending"), grouped(queue.waiting_gpus)), "figure"],
      ["Jobs running", (queue) => link(jobsOf(queue, "running"), grouped(queue.running_jobs)), "figure"],
      ["Waiting", (queue) => link(jobsOf(queue, "pending"), grouped(queue.waiting_jobs)), "figure"],
      ["Longest", (queue) => link(jobsOf(queue, "pending"), span(queue.longest_waiting_seconds)), "figure"],
      ["Why", commonest],
    ])}
    <${Legend} parts=${parts()} />
  <//>`;
}

/** @param {{queues: Queue[]}} props */
function Waits({ queues }) {
  /** @param {Queue} queue @param {Wait | undefined} wait */
  const both = (queue, wait) =>
    wait?.attempts ? link(jobsOf(queue), html`${span(wait.median_seconds)} <span class="quiet">/ ${span(wait.p95_seconds)}</span>`) : "–";
  const longest = Math.max(...queues.map((queue) => Number(queue.wait.p95_seconds)));
  /** @param {Wait} wait */
  const spread = ({ median_seconds: median, p95_seconds: p95 }) => [
    { name: "Median", tone: "active", size: Number(median), text: span(median) },
    { name: "95th percentile", tone: "starting", size: Number(p95) - Number(median), text: span(p95) },
  ];
  const used = sizes.filter((size) => queues.some((queue) => queue.wait_by_size.some(({ gpus }) => gpus === size)));
  /** @type {import("../parts/table.js").Column<Queue>[]} */
  const bySize = used.map((size) => [
    size === "1" ? "1 GPU" : `${size} GPUs`,
    (queue) =>
      both(
        queue,
        queue.wait_by_size.find(({ gpus }) => gpus === size),
      ),
    "figure",
  ]);
  return html`<${Card} title="Waits by size of job" note="Median / 95th percentile, of the jobs that started in the time range">
    ${table("Waits by size of job", queues, [
      ...naming(queues),
      ["Started", (queue) => link(jobsOf(queue), grouped(queue.wait.attempts)), "figure minor"],
      ["Wait", (queue) => html`<${Stack} parts=${spread(queue.wait)} whole=${longest} />`, "bar wide"],
      ["All sizes", (queue) => both(queue, queue.wait), "figure"],
      ...bySize,
    ])}
    <${Legend} parts=${spread(queues[0].wait).map(({ name, tone }) => ({ name, tone }))} />
  <//>`;
}
