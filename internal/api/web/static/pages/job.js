import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { during, param, terms, to, toJobs, toRun } from "../lib/route.js";
import { hasSamples, seesAll } from "../lib/session.js";
import { clock, count, hours, listed, money, ranges, rounded, span, sum, title } from "../lib/spell.js";
import { Legend, painted, share } from "../parts/bars.js";
import { FindingList, kindName } from "../parts/finding-list.js";
import { JobGPUs, JobLogs } from "../parts/job-telemetry.js";
import { badge, Card, Heading, link, Stats, Warnings, when } from "../parts/layout.js";
import { heldParts } from "../parts/split.js";
import { table } from "../parts/table.js";
import { verdictBadge } from "./run.js";

/** @type {Record<string, string>} */
const phaseTones = {
  "between attempts": "unallocated",
  waiting: "unavailable",
  queued: "kind-3",
  submitting: "kind-7",
  pending: "idle",
  starting: "starting",
  running: "active",
  suspended: "kind-6",
};

const maxAttempts = 50;
const maxHosts = 16;

/** @param {string | null} state */
export function stateBadge(state) {
  const tone = /running/i.test(state ?? "")
    ? "good"
    : /fail|timeout|memory|evict/i.test(state ?? "")
      ? "bad"
      : /pend|queue/i.test(state ?? "")
        ? "warn"
        : "plain";
  return state && badge(state.toLowerCase().replaceAll("_", " "), tone);
}

/** @param {Attempt} attempt */
export const gpusOf = ({ gpus }) =>
  gpus.map(({ count, model, slice }) => [count, model && "×", model, slice].filter(Boolean).join(" ")).join(" + ");

/** @param {{id: string}} props */
export function JobPage({ id }) {
  const cluster = param("cluster") && `cluster=${param("cluster")}`;
  /** @type {Answer<{jobs: Timeline[], job_count: number, currency: string | null, warnings: string[]}>} */
  const answer = useAnswer(`jobs/${encodeURIComponent(id)}`, {
    ...terms(),
    where: cluster,
    offset: param("offset"),
    limit: 1,
  });
  const job = answer.data?.jobs[0];
  const place = Number(param("offset"));
  const others = (answer.data?.job_count ?? 0) - 1;
  return html`<${Heading} question="Where did the time of job ${id} go?" answer=${job && summary(job)} note=${job && html`<${Owner} job=${job} />`}>
      <div class="actions">
        ${others > 0 && html`<a class="button" href=${to("jobs", { job: id, cluster: param("cluster"), offset: (place + 1) % (others + 1) })}>Next of ${others + 1} with this id</a>`}
        <a class="button" href=${to("jobs")}>All jobs</a>
      </div>
    <//>
    ${when(answer, ({ currency, warnings }) => job && html`<${Life} job=${job} currency=${currency} /><${Warnings} warnings=${warnings} />`)}`;
}

/** @param {Timeline} job */
function summary({ seconds, attempts }) {
  const spent = Object.entries(seconds).sort(([, a], [, b]) => Number(b) - Number(a));
  const { submit, end, status, reasons } = attempts[attempts.length - 1];
  if (status === "open" && submit && !end && attempts.every(({ start }) => !start)) {
    const why = reasons?.at(-1);
    return `It has waited for GPUs since ${clock(submit)}${why ? `. The reason given is ${why.code}` : ""}.`;
  }
  return spent.length === 0 ? "It has held no GPU." : `It spent ${listed(spent.map(([phase, length]) => `${span(length)} ${phase}`))}.`;
}

/** @param {{job: Timeline}} props */
function Owner({ job }) {
  const facts = /** @type {const} */ (["account", "user", "cluster"]).map(
    (key) => job[key] && html` · ${key} ${link(toJobs({ [key]: job[key] }), job[key])}`,
  );
  const queue = job.attempts.at(-1)?.queue;
  const line = queue && html` · queue ${link(to("jobs", { tab: "queues", where: `queue=${queue}` }), queue)}`;
  return html`${stateBadge(job.state)} ${job.name ?? job.kind}${facts}${line}`;
}

/** @param {{job: Timeline, currency: string | null}} props */
function Life({ job, currency }) {
  const attempts = job.attempts.filter((attempt) => !attempt.ticket || job.attempts.every(({ ticket }) => ticket));
  // Ids come round again, so the job's own time tells it from its namesakes.
  const end = attempts.every((attempt) => attempt.end) ? job.phases.at(-1)?.to : undefined;
  const life = { from: job.phases[0]?.from, to: end };
  const own = { ...life, ...terms(), where: [`job=${job.raw_id}`, ...(job.cluster ? [`cluster=${job.cluster}`] : [])] };
  /** @type {Answer<Statement>} */
  const { data: statement } = useAnswer("statement", { ...own, limit: 1 });
  /** @type {Answer<FindingPage>} */
  const { data: found } = useAnswer("findings", { ...own, limit: 20 });
  /** @type {Answer<{runs: Run[]}>} */
  const { data: runs } = useAnswer("runs", { ...terms(), job: job.id, limit: 10 });
  const parts = statement ? heldParts(statement.total).filter((part) => part.size > 0) : [];
  const latest = attempts[attempts.length - 1];
  const stats = [
    { name: "Cost", value: money(job.cost), unit: currency },
    { name: "Held", value: hours(job.gpu_seconds), unit: "GPU-hours" },
    {
      name: latest.start ? "GPUs" : "GPUs asked for",
      value: sum(latest.gpus.map(({ count }) => count)),
      note: latest.gpus
        .flatMap(({ model, slice }) => [model, slice])
        .filter(Boolean)
        .join(", "),
    },
    !!found?.findings.length && {
      name: "Lost",
      value: money(found.total.cost),
      unit: currency,
      note: `${hours(found.total.gpu_seconds)} GPU-hours`,
    },
    { name: "Attempts or pods", value: attempts.length },
    job.gpu_seconds !== "0" && {
      name: "Energy",
      value: statement?.total.energy_kwh && rounded(statement.total.energy_kwh, 1),
      unit: "kWh",
    },
  ];
  return html`<${Stats} stats=${stats} />
    ${runs?.runs.map((run) => html`<p class="notice plain">${verdictBadge(run)} ${run.summary} ${link(toRun(run), `See run ${run.run}`)}</p>`)}
    ${job.phases.length > 0 && html`<${Card} title="Timeline"><${Lanes} job=${job} attempts=${attempts.slice(0, maxAttempts)} findings=${found?.findings ?? []} /><//>`}
    ${!!found?.findings.length && html`<${Card} title="Findings"><${FindingList} found=${found} /><//>`}
    ${parts.length > 0 && html`<${JobGPUs} attempts=${attempts} parts=${parts} />`}
    <div class="columns">${job.phases.length > 0 && html`<${Phases} phases=${job.phases} />`}<${Attempts} attempts=${attempts} /></div>
    ${(hasSamples() || !seesAll()) && html`<${JobLogs} job=${job} />`}`;
}

/** @param {{job: Timeline, attempts: Attempt[], findings: Finding[]}} props */
function Lanes({ job: { phases, seconds }, attempts, findings }) {
  const [first, last] = [phases[0].from, phases[phases.length - 1].to];
  const [start, length] = [Date.parse(first), Date.parse(last) - Date.parse(first)];
  /** @param {string} name @param {string | null | undefined} from @param {string | null | undefined} to */
  function piece(name, from, to) {
    const began = Math.max(Date.parse(from ?? last), start);
    const ms = Math.min(Date.parse(to ?? last), start + length) - began;
    const place = { left: share(began - start, length), width: share(ms, length) };
    return (
      ms > 0 && html`<span title="${name}, ${span(ms / 1000)}" style=${{ ...painted(phaseTones[name] ?? "wasted"), ...place }}></span>`
    );
  }
  return html`<div class="lanes">
      <span><b>The job</b></span><div class="lane">${phases.map((phase) => piece(phase.name, phase.from, phase.to))}</div>
      ${
        attempts.length > 1 &&
        attempts.map(({ id, submit, start, end, points }, i) => {
          const running = points?.T7 ?? start;
          return html`<span>${id === attempts.at(i - 1)?.id ? `Attempt ${i + 1}` : id}</span>
            <div class="lane">${piece("pending", submit, start ?? end)}${piece("starting", start, running)}${piece("running", running, end)}</div>`;
        })
      }
      ${findings.map(({ kind, from, to }) => html`<span class="failed">${kindName(kind)}</span><div class="lane">${piece(kindName(kind), from, to)}</div>`)}
      <div class="ends quiet"><span>${clock(first)}</span><span>${span(length / 1000)}</span><span>${clock(last)}</span></div>
    </div>
    <${Legend} parts=${Object.entries(seconds).map(([name, length]) => ({ name: title(name), tone: phaseTones[name], text: span(length) }))} />`;
}

/** @param {{phases: Phase[]}} props */
function Phases({ phases }) {
  return html`<${Card} title="Phases" note=${phases.length > maxAttempts && `The first ${maxAttempts} of ${phases.length}`}>${table(
    "Phases",
    phases.slice(0, maxAttempts),
    [
      ["From", (phase) => clock(phase.from)],
      ["Phase", (phase) => phase.name],
      ["For", (phase) => span(phase.seconds), "figure"],
      ["GPUs", (phase) => phase.gpus, "figure"],
      phases.some((phase) => phase.reason) && [
        "Why",
        (phase) => [phase.reason, phase.message].filter(Boolean).join(": "),
        phases.some((phase) => phase.message) ? "prose" : "",
      ],
    ],
  )}<//>`;
}

/** @param {{attempts: Attempt[]}} props */
function Attempts({ attempts }) {
  /** @param {Attempt} attempt */
  function nodes({ nodes, hosts = [], host_count: all = 0, start, end }) {
    if (all === 0 || !seesAll()) return nodes ?? "–";
    const meanwhile = { history: "range", ...during({ from: start, to: end !== start ? end : "" }) };
    const links = hosts.slice(0, maxHosts).map(({ node }, i) => html`${i > 0 && ", "}${link(to("fleet", { node, ...meanwhile }), node)}`);
    return html`${links}${all > maxHosts && html` <span class="quiet" title=${nodes}>and ${all - maxHosts} more</span>`}`;
  }
  return html`<${Card} title="Attempts and their GPUs" note=${attempts.length > maxAttempts && `The first ${maxAttempts} of ${count(attempts.length, "attempt")}`}>
    ${table("Attempts", attempts.slice(0, maxAttempts), [
      ["State", (attempt) => html`${stateBadge(attempt.state) || "–"}${attempt.status === "estimated" && " (estimated)"}`],
      ["Nodes", nodes, "wraps"],
      ["GPUs", ({ gpus }) => sum(gpus.map(({ count }) => count)), "figure"],
      attempts.some((attempt) => attempt.gpu_indexes?.length) && [
        "Indexes",
        (attempt) => attempt.gpu_indexes?.map(({ ids }) => ranges(ids)).join("; ") ?? "",
      ],
      ["Held", (attempt) => span(attempt.held_seconds), "figure"],
    ])}
  <//>`;
}
