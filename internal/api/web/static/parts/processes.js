import { fresh, useAnswer } from "../lib/answer.js";
import { gibibytes, reading, timeOfDay } from "../lib/format.js";
import { html } from "../lib/html.js";
import { gpuName } from "./history.js";
import { Card } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const limit = 25;

/**
 * @typedef {object} Use
 * @property {string} uuid
 * @property {string} worker
 * @property {string | null} namespace
 * @property {string | null} instance
 * @property {number | null} busy_percent
 * @property {number | null} memory_bytes
 * @property {string} seen
 */

/**
 * Shows how much of a node's GPUs each holder's processes use, if agents report that.
 * @param {{gpus: LiveGPU[], chosen?: LiveGPU}} props
 */
export function Processes({ gpus, chosen }) {
  /** @type {Answer<{uses: Use[]}>} */
  const { data } = useAnswer("gpus/processes", { node: gpus[0].node }, fresh.history);
  const uses = data?.uses.filter(({ uuid }) => !chosen || uuid === chosen.uuid) ?? [];
  if (uses.length === 0) return null;
  return html`<${Card} title="Processes" note="Of each pod, job or user in the last five minutes, most memory first">
    ${table("Processes", pageOf(uses, limit, "processes"), [
      ["Of", ({ namespace, worker }) => [namespace, worker].filter(Boolean).join("/")],
      ["On", ({ uuid, instance }) => gpuName(uuid, gpus) + (instance ? `, MIG ${instance}` : "")],
      ["Busy", (use) => reading(use.busy_percent, "%"), "figure"],
      ["Memory GiB", (use) => gibibytes(use.memory_bytes), "figure"],
      ["Reported", ({ seen }) => timeOfDay(seen), "figure"],
    ])}
    <${Pager} count=${uses.length} limit=${limit} name="processes" />
  <//>`;
}
