import { fresh, useAnswer } from "../lib/answer.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { go, here, param, paramsNamed, windowParams } from "../lib/route.js";
import { withFields } from "../parts/forms.js";
import { buttonLink, Card, Empty, Heading, showAnswer } from "../parts/layout.js";
import { LogLines } from "../parts/logs.js";

const limit = 100;
const fields = ["namespace", "pod", "component"];
const jobKeys = ["job", "cluster", "job_offset"];

export function LogSearch() {
  const query = { ...paramsNamed(["q", "before", ...fields, ...jobKeys]), ...windowParams(), limit };
  /** @type {Answer<store_LogPage>} */
  const answer = useAnswer("logs", query, fresh.history);
  return html`
    <${Heading} question="What do the logs say?" answer=${answer.data && summary(answer.data)} />
    <${SearchForm} key=${location.search} />
    ${showAnswer(answer, (page) => html`<${LogCard} page=${page} />`)}`;
}

function SearchForm() {
  const inputs = fields.map(
    (name) => html`<input name=${name} size="12" aria-label=${name} placeholder=${name} defaultValue=${param(name)} />`,
  );
  const withoutJob = here(Object.fromEntries(jobKeys.map((key) => [key, ""])));
  return html`<form class="toolbar" onSubmit=${withFields((values) => go(here(values)))}>
    <input class="grow" name="q" type="search" aria-label="Words"
      placeholder="Words that must all be there, such as nccl time*" defaultValue=${param("q")} />
    ${inputs}
    <button class="primary">Search</button>
    ${param("job") && html`<a class="chip" title="Remove this filter" href=${withoutJob}>of one job ×</a>`}
  </form>`;
}

/** @param {store_LogPage} page */
function summary({ lines, earlier }) {
  if (!param("before")) {
    if (earlier) return `These are the latest ${limit} lines that match.`;
    return `${count(lines.length, "line")} in this time range.`;
  }
  const shown = count(lines.length, "earlier line");
  if (earlier) return `${shown}, and there are more.`;
  return `${shown}, and ${lines.length === 1 ? "it is" : "these are"} the first.`;
}

/** @param {{page: store_LogPage}} props */
function LogCard({ page: { lines, earlier } }) {
  if (lines.length === 0) {
    return html`<${Empty} title="No line matches">
      Words match whole, so end one with * to match its start. Logs arrive by OTLP or line protocol.
    <//>`;
  }
  const actions = html`
    ${param("before") && buttonLink(here({}), "Latest lines")}
    ${earlier && buttonLink(here({ before: earlier }), "Earlier lines")}`;
  return html`<${Card} title="Latest first" actions=${actions}><${LogLines} lines=${lines} /><//>`;
}
