// What the sample store has of a job: its GPUs' readings, and its logs.

import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { during, go, here, param, to } from "../lib/route.js";
import { hasSamples, seesAll } from "../lib/session.js";
import { count } from "../lib/spell.js";
import { Legend, Stack } from "./bars.js";
import { allReadings, HistoryCharts } from "./history.js";
import { Card, changed, when } from "./layout.js";
import { LogLines } from "./logs.js";

const [maxPlaces, maxLines] = [256, 60];

/** Where and when it held GPUs, with their indexes if the scheduler gave them. @param {Attempt[]} attempts */
function placesOf(attempts) {
  return attempts.flatMap(({ id, hosts = [], start, end }, i) => {
    if (!start || start === end) return [];
    const isPod = attempts.some((other) => other.id !== id);
    const which = isPod ? `, ${id}` : attempts.length > 1 ? `, attempt ${i + 1}` : "";
    return hosts.map(({ node, gpu_indexes: ids }) => ({ name: node + which, node, ids, start, end }));
  });
}

/** @param {{attempts: Attempt[], parts: import("./bars.js").Part[]}} props */
export function JobGPUs({ attempts, parts }) {
  const places = hasSamples() ? placesOf(attempts).slice(0, maxPlaces) : [];
  const place = places.find(({ name }) => name === param("on")) ?? places.at(0);
  /** @type {Answer<NodeHistory>} */
  const { data: history } = useAnswer(
    place ? "gpus/history" : null,
    { node: place?.node, from: place?.start, to: place?.end },
    place?.end ? fresh.never : fresh.history,
  );
  /** @type {Answer<Board>} */
  const { data: board } = useAnswer(place ? "gpus" : null, { node: place?.node }, fresh.never);
  const own = board?.gpus.filter(({ index }) => index !== null && place?.ids.includes(index)) ?? [];
  const gpus = history?.gpus.filter(({ uuid }) => own.length === 0 || own.some((gpu) => gpu.uuid === uuid)) ?? [];
  const picker = html`<select aria-label="Node" value=${place?.name} onChange=${changed((on) => go(here({ on, offset: param("offset") })))}>
    ${places.map(({ name }) => html`<option>${name}</option>`)}
  </select>`;
  return html`<${Card} title="What its GPUs did" note="GPU-hours" actions=${places.length > 1 && picker}>
    <${Stack} look="tall" parts=${parts} /><${Legend} parts=${parts} />
    ${
      board &&
      gpus.length > 0 &&
      html`<${HistoryCharts} history=${{ ...history, gpus }} gpus=${board.gpus} charts=${allReadings.slice(0, 2)} />
        ${own.length === 0 && html`<p class="quiet">Which GPUs of ${place?.node} it had is not known, so these are all of them.</p>`}`
    }
  <//>`;
}

/** @param {{job: Timeline}} props */
export function JobLogs({ job }) {
  const own = { job: job.raw_id, cluster: job.cluster, job_offset: job.raw_id === param("job") ? param("offset") : "" };
  /** @type {Answer<store_LogPage>} */
  const answer = useAnswer("logs", { ...own, tails: "true", limit: maxLines }, fresh.history);
  const search = to("explore", { tab: "logs", ...own, ...during({ range: "all" }) });
  const none = html`<p class="quiet">None is stored. Send logs by OTLP or line protocol to see them here.</p>`;
  const leftOut = answer.data?.pods_left_out;
  const note = `Its last lines, up to 15 minutes after its end.${leftOut ? ` ${count(leftOut, "more pod")} can be searched.` : ""}`;
  return html`<${Card} title="Logs" note=${note} actions=${seesAll() && html`<a class="button" href=${search}>Search them</a>`}>
    ${when(answer, ({ lines }) => (lines.length > 0 ? html`<${LogLines} lines=${lines} />` : none))}
  <//>`;
}
