import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { go, here, param, paramsNamed, windowParams } from "../lib/route.js";
import { count } from "../lib/spell.js";
import { Card, Empty, Heading, submitted, when } from "../parts/layout.js";
import { LogLines } from "../parts/logs.js";

const limit = 100;
const fields = ["namespace", "pod", "component"];
const jobKeys = ["job", "cluster", "job_offset"];

export function LogSearch() {
  /** @type {Answer<store_LogPage>} */
  const answer = useAnswer("logs", { ...paramsNamed(["q", "before", ...fields, ...jobKeys]), ...windowParams(), limit }, fresh.history);
  const withoutJob = here(Object.fromEntries(jobKeys.map((key) => [key, ""])));
  return html`<${Heading} question="What do the logs say?" answer=${answer.data && summary(answer.data)} />
    <form class="toolbar" key=${location.search} onSubmit=${submitted((values) => go(here(values)))}>
      <input class="grow" name="q" type="search" aria-label="Words" placeholder="Words that must all be there, such as nccl time*" defaultValue=${param("q")} />
      ${fields.map((name) => html`<input name=${name} size="12" aria-label=${name} placeholder=${name} defaultValue=${param(name)} />`)}
      <button class="primary">Search</button>
      ${param("job") && html`<a class="chip" title="Remove this filter" href=${withoutJob}>of one job ×</a>`}
    </form>
    ${when(answer, (page) => html`<${Lines} page=${page} />`)}`;
}

/** @param {store_LogPage} page */
function summary({ lines, earlier }) {
  if (param("before")) return `${count(lines.length, "earlier line")}${earlier ? ", and there are more." : ", and these are the first."}`;
  return earlier ? `These are the latest ${limit} lines that match.` : `${count(lines.length, "line")} in this time range.`;
}

/** @param {{page: store_LogPage}} props */
function Lines({ page: { lines, earlier } }) {
  if (lines.length === 0)
    return html`<${Empty} title="No line matches">Words match whole, so end one with * to match its start. Logs arrive by OTLP or line protocol.<//>`;
  const actions = html`${param("before") && html`<a class="button" href=${here({})}>Latest lines</a>`}
    ${earlier && html`<a class="button" href=${here({ before: earlier })}>Earlier lines</a>`}`;
  return html`<${Card} title="Latest first" actions=${actions}><${LogLines} lines=${lines} /><//>`;
}
