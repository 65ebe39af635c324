import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { gibibyte, instant, reading } from "../lib/spell.js";
import { gpuName } from "./history.js";
import { Card } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const limit = 25;

/** @typedef {{uuid: string, worker: string, namespace: string | null, instance: string | null, busy_percent: number | null, memory_bytes: number | null, seen: string}} Use */

/** What each holder's own processes use of a node's GPUs, if agents say. @param {{gpus: LiveGPU[], chosen?: LiveGPU}} props */
export function Processes({ gpus, chosen }) {
  /** @type {Answer<{uses: Use[]}>} */
  const { data } = useAnswer("gpus/processes", { node: gpus[0].node }, fresh.history);
  const uses = data?.uses.filter(({ uuid }) => !chosen || uuid === chosen.uuid) ?? [];
  if (uses.length === 0) return null;
  return html`<${Card} title="Processes" note="Of each pod, job or user in the last five minutes, most memory first">
    ${table("Processes", pageOf(uses, limit, "processes"), [
      ["Of", ({ namespace, worker }) => [namespace, worker].filter(Boolean).join("/")],
      ["On", ({ uuid, instance }) => gpuName(uuid, gpus) + (instance ? `, MIG ${instance}` : "")],
      ["Busy", ({ busy_percent }) => reading(busy_percent, "%"), "figure"],
      ["Memory GiB", ({ memory_bytes: bytes }) => reading(bytes && bytes / gibibyte, "", 1), "figure"],
      ["Reported", ({ seen }) => instant(seen).slice(11), "figure"],
    ])}
    <${Pager} count=${uses.length} limit=${limit} name="processes" />
  <//>`;
}
