import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { here, param, selection } from "../lib/route.js";
import { count, grouped, percent, windowOf } from "../lib/spell.js";
import { Stack } from "../parts/bars.js";
import { Filters } from "../parts/filters.js";
import { FindingList, kindName, lossOf } from "../parts/finding-list.js";
import { Card, Choice, choiceOf, Empty, Heading, seeSetUp, Tabs, Warnings, when } from "../parts/layout.js";
import { Pager, page } from "../parts/table.js";
import { Alerts } from "./alerts.js";

const limit = 25;
const statuses = { "": "Not muted", open: "Open", acknowledged: "Acknowledged", muted: "Muted" };

export function FindingsPage() {
  return html`<${Tabs} views=${{ Findings, Alerts }} />`;
}

function Findings() {
  const chosen = param("id") ? { id: param("id") } : { kind: param("kind"), status: choiceOf("status", statuses) };
  /** @type {Answer<FindingPage>} */
  const answer = useAnswer("findings", { ...selection(), spread: "", ...chosen, ...page(limit) });
  const found = answer.data;
  return html`<${Heading} question="Where is the money leaking?" answer=${found && summary(found)} note=${found && windowOf(found)} />
    <${Filters} />
    ${when(answer, (list) => html`<div class="columns aside"><${List} found=${list} /><${Kinds} found=${list} /></div><${Warnings} warnings=${list.warnings} />`)}`;
}

/** @param {FindingPage} found */
function summary({ total, allocated_gpu_seconds: held, kinds, currency }) {
  const worst = kinds.find(({ kind }) => kind !== "stranded");
  if (!worst) return "No held time is known to be lost.";
  return `Jobs lost ${lossOf(total, currency)}, ${percent(total.gpu_seconds, held)} of their GPU time. The largest cause: ${kindName(worst.kind).toLowerCase()}.`;
}

/** @param {{found: FindingPage}} props */
function List({ found }) {
  const actions = param("id")
    ? html`<a class="button" href=${here({ id: "" })}>All findings</a>`
    : html`<${Choice} label="Status" name="status" choices=${statuses} />`;
  const note = `A lost second is in only one.${found.muted > 0 ? ` ${grouped(found.muted)} more ${found.muted === 1 ? "is" : "are"} muted.` : ""}`;
  return html`<${Card} title="${count(found.finding_count, "finding")}, most expensive first" note=${note} actions=${actions}>
    <${FindingList} found=${found} />
    ${
      found.finding_count === 0 &&
      html`<${Empty} title="Nothing here">Choose another time range, kind or status. Idle GPUs are found from telemetry, and slow runs from their steps.${seeSetUp("To send those")}<//>`
    }
    <${Pager} count=${found.finding_count} limit=${limit} />
  <//>`;
}

/** @param {{found: FindingPage}} props */
function Kinds({ found: { kinds, currency } }) {
  const chosen = param("kind").split(",");
  /** @param {Loss} loss */
  const size = (loss) => Number(currency ? loss.cost : loss.gpu_seconds);
  const whole = Math.max(...kinds.map(size));
  return html`<${Card} title="By kind" actions=${param("kind") && html`<a class="button" href=${here({ kind: "" })}>All kinds</a>`}>
    <div class="kinds">${kinds.map(
      (
        loss,
      ) => html`<a href=${here({ id: "", kind: loss.kind === param("kind") ? "" : loss.kind })} aria-current=${chosen.includes(loss.kind) ? "true" : undefined}>
        <span>${kindName(loss.kind)} <span class="quiet">${grouped(loss.findings)}</span></span><span class="figure">${lossOf(loss, currency)}</span>
        <${Stack} look="track" whole=${whole} parts=${[{ name: kindName(loss.kind), tone: loss.kind === "stranded" ? "unavailable" : "idle", size: size(loss) }]} />
      </a>`,
    )}</div>
    ${kinds.length === 0 && html`<p class="quiet">There are none.</p>`}
    ${kinds.some(({ kind }) => kind === "stranded") && html`<p class="quiet">Nobody held the stranded GPUs, so they are not in the total.</p>`}
  <//>`;
}
