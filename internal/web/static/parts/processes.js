import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { gibibyte, instant, reading } from "../lib/spell.js";
import { gpuName } from "./history.js";
import { Card } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const [limit, maxRows] = [25, 500];

/** @typedef {{uuid: string, worker: string, namespace?: string | null, instance?: string | null, busy: number | null, bytes: number | null, seen: string}} Use */

/** What each holder's own processes use of a node's GPUs, if agents say. @param {{gpus: LiveGPU[], chosen?: LiveGPU}} props */
export function Processes({ gpus, chosen }) {
  // The table has a namespace and an instance only once some row had them.
  const sql = `SELECT COLUMNS('^(uuid|worker|namespace|instance)$'), arg_max_null(compute_percentage, ts) AS busy,
      arg_max_null(memory_bytes, ts)::DOUBLE AS bytes, max(ts) AS seen
    FROM tf_worker_usage WHERE node = '${gpus[0].node.replaceAll("'", "''")}' AND ts > now() - INTERVAL 5 MINUTE
    GROUP BY ALL ORDER BY bytes DESC NULLS LAST, uuid, worker LIMIT ${maxRows}`;
  /** @type {Answer<Result>} */
  const { data } = useAnswer("sql", {}, fresh.history, { sql });
  const all = data?.rows.map((row) => /** @type {Use} */ (Object.fromEntries(data.columns.map((name, i) => [name, row[i]])))) ?? [];
  const uses = all.filter(({ uuid }) => !chosen || uuid === chosen.uuid);
  if (uses.length === 0) return null;
  return html`<${Card} title="Processes" note="Of each pod, job or user in the last five minutes, most memory first">
    ${table("Processes", pageOf(uses, limit, "processes"), [
      ["Of", ({ namespace, worker }) => [namespace, worker].filter(Boolean).join("/")],
      ["On", ({ uuid, instance }) => gpuName(uuid, gpus) + (instance ? `, MIG ${instance}` : "")],
      ["Busy", ({ busy }) => reading(busy, "%"), "figure"],
      ["Memory GiB", ({ bytes }) => reading(bytes && bytes / gibibyte, "", 1), "figure"],
      ["Reported", ({ seen }) => instant(seen).slice(11), "figure"],
    ])}
    <${Pager} count=${uses.length} limit=${limit} name="processes" />
  <//>`;
}
