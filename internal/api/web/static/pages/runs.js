import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { param, terms, toJob, toRun } from "../lib/route.js";
import { count, grouped, money, percent, reading } from "../lib/spell.js";
import { commands } from "../parts/commands.js";
import { Card, Command, Empty, Heading, known, link, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";
import { isTroubled, lastSign, RunPage, verdictBadge } from "./run.js";

const limit = 25;

export function RunsPage() {
  return param("run") ? html`<${RunPage} name=${param("run")} />` : html`<${Runs} />`;
}

/** @param {Run} run @param {string | null} figure */
const figureLink = (run, figure) => link(toRun(run), known(figure));

function Runs() {
  /** @type {Answer<{runs: Run[], run_count: number}>} */
  const answer = useAnswer("runs", { ...terms(), ...page(limit) }, fresh.history);
  return html`<${Heading} question="Which training runs are slow or stuck?" answer=${answer.data && summary(answer.data.runs)} />
    ${when(answer, ({ runs, run_count: all }) => {
      if (all === 0)
        return html`<${Empty} title="No runs yet">Start one like this, with no change to its code.<//><${Command} text=${commands().run} />`;
      return html`<${Card} title="Runs, latest first">
        ${table("Runs", runs, [
          ["Run", (run) => html`${link(toRun(run), run.run)}<div class="quiet">${run.state}, ${lastSign(run)}</div>`],
          ["Verdict", verdictBadge],
          ["Why", (run) => run.summary, "prose"],
          ["Job", (run) => (run.job ? html`${link(toJob(run.job), run.job)}<div class="quiet">${run.account}</div>` : "–")],
          ["Ranks", (run) => grouped(run.ranks), "figure minor"],
          ["Slowdown", (run) => figureLink(run, reading(run.slowdown, "x", 2)), "figure"],
          ["Goodput", (run) => figureLink(run, run.goodput && percent(run.goodput.ratio, 1)), "figure"],
          ["Lost", (run) => (run.gpu_seconds ? figureLink(run, money(run.cost, run.currency)) : "–"), "figure"],
        ])}
        <${Pager} count=${all} limit=${limit} />
      <//>`;
    })}`;
}

/** @param {Run[]} runs */
function summary(runs) {
  const running = runs.filter((run) => run.state === "running");
  if (runs.length === 0) return "No run has reported.";
  if (running.length === 0)
    return `None is running. Of the ${count(runs.length, "run")} here, ${runs.filter(isTroubled).length} lost time.`;
  const losing = running.filter(isTroubled).length;
  const where = running.length === limit || param("offset") ? "on this page" : "under way";
  return `${losing || "None"} of ${count(running.length, "run")} ${where} ${losing > 1 ? "are" : "is"} losing time.`;
}
