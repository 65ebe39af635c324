import { fresh, useAnswer } from "../lib/answer.js";
import { count, grouped, money, percent, reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { commonParams, param, toJob, toRun } from "../lib/route.js";
import { commands } from "../parts/commands.js";
import { Command } from "../parts/forms.js";
import { Card, Empty, Heading, link, markMissing, showAnswer } from "../parts/layout.js";
import { Pager, pageParams, table } from "../parts/table.js";
import { isTroubled, lastActivity, verdictBadge } from "../parts/verdict.js";
import { RunPage } from "./run.js";

const limit = 25;

export function RunsPage() {
  return param("run") ? html`<${RunPage} name=${param("run")} />` : html`<${Runs} />`;
}

/**
 * @param {Run} run
 * @param {string | null} figure
 */
const figureLink = (run, figure) => link(toRun(run), markMissing(figure));

function Runs() {
  /** @type {Answer<{runs: Run[], run_count: number}>} */
  const answer = useAnswer("runs", { ...commonParams(), ...pageParams(limit) }, fresh.history);
  const verdict = answer.data && summary(answer.data.runs);
  return html`
    <${Heading} question="Which training runs are slow or stuck?" answer=${verdict} />
    ${showAnswer(answer, (list) => html`<${RunTable} runs=${list.runs} total=${list.run_count} />`)}`;
}

/** @param {Run} run */
const runCell = (run) => html`${link(toRun(run), run.run)}<div class="quiet">${run.state}, ${lastActivity(run)}</div>`;

/** @param {Run} run */
const jobCell = ({ job, account }) => (job ? html`${link(toJob(job), job)}<div class="quiet">${account}</div>` : "–");

/** @param {{runs: Run[], total: number}} props */
function RunTable({ runs, total }) {
  if (total === 0) {
    return html`
      <${Empty} title="No runs yet">Start one like this, with no change to its code.<//>
      <${Command} text=${commands().run} />`;
  }
  return html`<${Card} title="Runs, latest first">
    ${table("Runs", runs, [
      ["Run", runCell],
      ["Verdict", verdictBadge],
      ["Why", (run) => run.summary, "prose"],
      ["Job", jobCell],
      ["Ranks", (run) => grouped(run.ranks), "figure minor"],
      ["Slowdown", (run) => figureLink(run, reading(run.slowdown, "x", 2)), "figure"],
      ["Goodput", (run) => figureLink(run, run.goodput && percent(run.goodput.ratio, 1)), "figure"],
      ["Lost", (run) => (run.gpu_seconds ? figureLink(run, money(run.cost, run.currency)) : "–"), "figure"],
    ])}
    <${Pager} count=${total} limit=${limit} />
  <//>`;
}

/** @param {Run[]} runs */
function summary(runs) {
  if (runs.length === 0) return "No run has reported.";
  const running = runs.filter((run) => run.state === "running");
  if (running.length === 0) {
    return `None is running. Of the ${count(runs.length, "run")} here, ${runs.filter(isTroubled).length} lost time.`;
  }
  const losing = running.filter(isTroubled).length;
  const mayBeMore = running.length === limit || param("offset");
  const scope = mayBeMore ? "on this page" : "under way";
  return `${losing || "None"} of ${count(running.length, "run")} ${scope} ${losing > 1 ? "are" : "is"} losing time.`;
}
