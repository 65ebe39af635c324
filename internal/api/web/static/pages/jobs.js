import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { filters, here, param, selection, to, toJob, toJobs } from "../lib/route.js";
import { clock, count, hours, money, span, windowOf } from "../lib/spell.js";
import { Filters } from "../parts/filters.js";
import { Card, Choice, Empty, Heading, link, seeSetUp, Tabs, Warnings, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";
import { gpusOf, JobPage, stateBadge } from "./job.js";
import { Queues } from "./queues.js";

const limit = 50;

export function JobsPage() {
  if (param("job")) return html`<${JobPage} id=${param("job")} />`;
  if (param("q")) return html`<${Search} text=${param("q")} />`;
  return html`<${Tabs} views=${{ Jobs, Queues }} />`;
}

/** A value that filters the list by itself. @param {string} key @param {string | null} value */
const narrowing = (key, value) => (value ? link(toJobs({ [key]: value }), value) : "–");

function Jobs() {
  /** @type {Answer<JobList>} */
  const answer = useAnswer("jobs", { ...selection(), ...page(limit) });
  /** @type {Answer<Statement>} */
  const { data: statement } = useAnswer("statement", { ...selection(), limit: 1 });
  return html`<${Heading} question="Which jobs held the GPUs?" answer=${statement && summary(statement)} note=${statement && windowOf(statement)} />
    <div class="toolbar apart"><${Filters} /><${States} /></div>
    ${when(answer, (list) => (list.job_count === 0 ? html`<${NoJobs} />` : html`<${List} list=${list} />`))}`;
}

/** @param {Statement} statement */
function summary({ total, currency }) {
  const cost = total.cost === null ? "which have no price" : `which cost ${money(total.cost, currency)}`;
  const median = total.wait.median_seconds;
  const wait = median === null ? "" : ` Half started ${Number(median) < 1 ? "at once" : `within ${span(median)}`}.`;
  if (total.jobs === 0 && total.never_started_jobs > 0)
    return `${count(total.never_started_jobs, "job")} asked for GPUs, and got none so far.`;
  return total.jobs === 0
    ? "No job held a GPU."
    : `${count(total.jobs, "job")} held ${hours(total.gpu_seconds)} GPU-hours, ${cost}.${wait}`;
}

const states = { "": "All", running: "Running", pending: "Pending", failed: "Failed" };

function States() {
  const chosen = filters().find((filter) => filter.startsWith("outcome="));
  const others = filters().filter((filter) => !filter.startsWith("outcome="));
  /** @param {Params} choice */
  const address = ({ outcome }) => here({ where: outcome ? [...others, `outcome=${outcome}`] : others });
  return html`<${Choice} label="State" name="outcome" choices=${states} chosen=${chosen?.split("=")[1].toLowerCase() ?? ""} address=${address} />`;
}

export function NoJobs() {
  const remedy = filters().length > 0 ? "Remove a filter, or choose" : "Choose";
  return html`<${Empty} title="No jobs in this time range">${remedy} another range at the top.${seeSetUp("To add records")}<//>`;
}

/** @param {{list: JobList}} props */
function List({ list }) {
  /** @param {Job} job */
  const latest = (job) => job.attempts[job.attempts.length - 1];
  return html`<${Card} title="Jobs, most expensive first" note="Hours and cost are those within the time range.">
      ${table("Jobs", list.jobs, [
        ["Job", (job) => link(toJob(job.id, job.cluster), job.id)],
        ["Name", (job) => job.name ?? "–", "clipped"],
        ["Account", (job) => narrowing("account", job.account), "subtle minor"],
        ["User", (job) => narrowing("user", job.user), "subtle minor"],
        [
          "State",
          (job) =>
            html`${stateBadge(job.state)}${job.attempts.length > 1 && html` <span class="quiet" title="Attempts or pods">×${job.attempts.length}</span>`}`,
        ],
        ["GPUs", (job) => gpusOf(latest(job)), "faint minor"],
        ["Started", (job) => clock(job.attempts[0].start).slice(0, 16), "faint minor"],
        ["GPU-hours", (job) => link(toJob(job.id, job.cluster), hours(job.gpu_seconds)), list.currency ? "figure minor" : "figure"],
        [
          `Cost ${list.currency ?? ""}`,
          (job) => (job.cost === null ? "unpriced" : link(toJob(job.id, job.cluster), money(job.cost))),
          "figure",
        ],
      ])}
      <${Pager} count=${list.job_count} limit=${limit} />
    <//>
    <${Warnings} warnings=${list.warnings} />`;
}

/** @param {{text: string}} props */
function Search({ text }) {
  /** @type {Answer<Matches>} */
  const answer = useAnswer("search", { q: text }, fresh.never);
  /** @param {Matches} found */
  function draw({ jobs, job_count: all, accounts, users, nodes }) {
    const others = [
      ...accounts.map((account) => [`account ${account}`, toJobs({ account })]),
      ...users.map((user) => [`user ${user}`, toJobs({ user })]),
      ...nodes.map((node) => [`node ${node}`, to("fleet", { node })]),
    ];
    if (all + others.length === 0)
      return html`<${Empty} title="Nothing has that in its name">Try a shorter part of a job's id or name, an account, a user or a node.<//>`;
    return html`<div class="toolbar">${others.map(([name, href]) => html`<a class="chip" href=${href}>${name}</a>`)}</div>
      ${
        all > 0 &&
        html`<${Card} title="Jobs" note=${all > jobs.length && `The latest ${jobs.length}. Type more of the name, or choose an account or a user, to narrow them.`}>${table(
          "Jobs",
          jobs,
          [
            ["Job", (job) => link(toJob(job.id, job.cluster), job.id)],
            ["Name", (job) => job.name || "–"],
            ["Account", (job) => narrowing("account", job.account), "subtle minor"],
            ["User", (job) => narrowing("user", job.user), "subtle minor"],
            ["State", (job) => stateBadge(job.state)],
          ],
        )}<//>`
      }`;
  }
  return html`<${Heading} question="What is called “${text}”?" answer=${answer.data && `${count(answer.data.job_count, "job")}, in all the records.`} />${when(answer, draw)}`;
}
