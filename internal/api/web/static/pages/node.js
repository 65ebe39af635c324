// The page of one node: its readings, history and faults.

import { fresh, useAnswer } from "../lib/answer.js";
import { categoryTone } from "../lib/colours.js";
import { ago, clock, count, duration, gibibytes, money, reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { secondsBetween } from "../lib/numbers.js";
import { here, param, to, toJobs, whatIf, windowParams } from "../lib/route.js";
import { hasSamples } from "../lib/session.js";
import { meter, swatch } from "../parts/bars.js";
import { fleetSummary, holderLinks } from "../parts/fleet-lists.js";
import { gpuName, HistoryCharts } from "../parts/history.js";
import {
  badge,
  buttonLink,
  Card,
  Choice,
  choiceOf,
  Empty,
  Heading,
  link,
  remark,
  showAnswer,
} from "../parts/layout.js";
import { Probes } from "../parts/probes.js";
import { Processes } from "../parts/processes.js";
import { table } from "../parts/table.js";
import { NodeDamage, useNodeDamage } from "./hardware.js";

/** @param {{name: string}} props */
export function NodePage({ name }) {
  /** @type {Answer<Fleet>} */
  const answer = useAnswer("fleet", { node: name }, fresh.readings);
  if (answer.error?.status === 404) {
    return html`<${Heading} question="There is no node ${name}" answer=${link(to("fleet"), "See all nodes")}
      note="No node list, job, fault or reading names it." />`;
  }
  return showAnswer(answer, (fleet) => html`<${NodeDetails} name=${name} total=${fleet.total} />`);
}

/** @param {{name: string, total: Fleet["total"]}} props */
function NodeDetails({ name, total }) {
  /** @type {Answer<Board>} */
  const answer = useAnswer(hasSamples() ? "gpus" : null, { node: name, ...whatIf() }, fresh.readings);
  const harm = useNodeDamage(name);
  const gpus = answer.data?.gpus ?? [];
  // Links from the heat map name a GPU by its position on the node, and other links by its UUID.
  const chosen = gpus.find((gpu, position) => gpu.uuid === param("gpu") || String(position) === param("gpu"));
  const verdict = !answer.loading && summary(total, answer.data) + (harm?.sentence ?? "");
  /** @param {Board} board */
  const drawReadings = (board) => board.gpus.length > 0 && html`<${Readings} board=${board} chosen=${chosen} />`;
  return html`
    <${Heading} question="What is ${name} doing, and is it healthy?" answer=${verdict} note=${gpus[0]?.model}>
      <div class="actions">
        ${buttonLink(toJobs({ node: name }), "Jobs on this node")}
        ${buttonLink(to("fleet"), "All nodes")}
      </div>
    <//>
    ${hasSamples() && showAnswer(answer, drawReadings)}
    ${gpus.length > 0 && html`<${Processes} gpus=${gpus} chosen=${chosen} />`}
    ${harm && html`<${NodeDamage} ...${harm} gpus=${gpus} />`}
    ${hasSamples() && html`<${History} node=${name} gpus=${gpus} chosen=${chosen} />`}
    <${Faults} node=${name} gpus=${gpus} chosen=${chosen} isDrained=${harm?.damage.drained} />
    <${Probes} node=${name} />`;
}

/**
 * @param {Fleet["total"]} total
 * @param {Board | null} board
 */
function summary(total, board) {
  const activity = board?.gpus.length ? fleetSummary(total) : "It has sent no readings in the last day.";
  if (!board) return activity;
  const faults = [...board.gpus.flatMap((gpu) => gpu.faults), ...board.node_faults.map((fault) => fault.meaning)];
  if (faults.length === 0) return activity;
  return `${activity} ${count(faults.length, "open fault")}: ${faults[0].replace(/\.$/, "")}.`;
}

/** @param {LiveGPU} gpu */
const nameOf = (gpu) => gpuName(gpu.uuid, [gpu]);

/**
 * A DeviceRow is a GPU or, if it has no gpu property, a MIG instance.
 * @typedef {LiveUse & {label: Children, gpu?: LiveGPU}} DeviceRow
 */

/**
 * Returns a row for each GPU, followed by rows for its MIG instances.
 * @param {Board} board
 * @param {LiveGPU | undefined} chosen
 * @returns {DeviceRow[]}
 */
function deviceRows(board, chosen) {
  return board.gpus.flatMap((gpu, i) => {
    const isChosen = gpu === chosen;
    const toggle = here({ gpu: isChosen ? "" : gpu.uuid });
    const text = isChosen ? html`<b>${nameOf(gpu)} ×</b>` : nameOf(gpu);
    const label = html`${swatch(categoryTone(i))} <a href=${toggle} title=${gpu.uuid}>${text}</a>`;
    const instances = gpu.mig_instances.map((instance) => ({
      ...instance,
      label: `└ MIG ${instance.profile ?? instance.gpu_instance_id}`,
    }));
    return [{ ...gpu, gpu, label }, ...instances];
  });
}

/**
 * @param {DeviceRow} row
 * @param {string} now
 */
function stateCell({ state, quiet_since: quietSince, holders, gpu, hung }, now) {
  if (state === "lost") return badge("lost", "bad");
  if (gpu?.faults.length) return badge("fault", "bad");
  if (hung) return badge("hung", "bad");
  if (state === "idle" && quietSince) {
    return badge(`idle ${duration(secondsBetween(quietSince, now))}`, holders.length > 0 ? "warn" : "plain");
  }
  return state === "active" ? badge("active", "good") : null;
}

/** @param {DeviceRow} row */
function heldByCell({ holders, state, holders_by_count: byCount }) {
  if (holders.length > 0) return holderLinks(holders);
  return state === "unknown" || byCount ? null : "nobody";
}

/** @param {DeviceRow} row */
function memoryCell({ memory_used_bytes: used, memory_total_bytes: total }) {
  return used === null ? null : `${gibibytes(used, 0)} / ${gibibytes(total, 0)}`;
}

/**
 * Returns a column that is blank for MIG instances.
 * @param {string} name
 * @param {(gpu: LiveGPU) => string} text
 * @returns {import("../parts/table.js").Column<DeviceRow>}
 */
const wholeGPUColumn = (name, text) => [name, ({ gpu }) => (gpu ? text(gpu) : ""), "figure"];

/** @param {{board: Board, chosen?: LiveGPU}} props */
function Readings({ board, chosen }) {
  const rows = deviceRows(board, chosen);
  const note = chosen ? `${nameOf(chosen)} is ${chosen.uuid}` : "Choose a GPU to single out its history and faults.";
  const trouble = board.agents[0]?.trouble;
  const guessNote =
    "The readings name no holders. " +
    "The scheduler says how many of these GPUs are held, and the busy ones are taken to be those.";
  return html`<${Card} title="Now" note=${note}>
    ${trouble && html`<p class="notice warn">Its agent says: ${trouble}. Run gputally doctor on the node.</p>`}
    ${rows.some((row) => row.holders_by_count) && remark(guessNote)}
    ${table("GPUs", rows, [
      ["GPU", (row) => row.label],
      ["State", (row) => stateCell(row, board.time)],
      ["Held by", heldByCell, "among"],
      ["Busy", (row) => reading(row.utilization_percent, "%"), "figure"],
      ["Load", (row) => meter(row.utilization_percent, 100, "Busy"), "bar slim minor"],
      ["Memory GiB", memoryCell, "figure"],
      wholeGPUColumn("Temperature", (gpu) => reading(gpu.temperature_celsius, " °C")),
      wholeGPUColumn("Power", (gpu) => reading(gpu.power_watts, " W")),
      wholeGPUColumn(`${board.currency ?? "Cost"}/h`, (gpu) => money(gpu.cost_per_hour)),
      wholeGPUColumn("Seen", (gpu) => ago(gpu.seen, board.time)),
    ])}
  <//>`;
}

const historyLengths = { "1h": "Hour", "24h": "Day", "7d": "Week", range: "Time range" };

/** @returns {Params} */
function historyRange() {
  const length = choiceOf("history", historyLengths);
  if (length !== "range") return { since: length };
  const range = windowParams();
  // Given no start, the API returns only the last hour, so "all records" is asked for as the last year.
  const hasStart = [range.month, range.since, range.from].flat().some(Boolean);
  return hasStart ? range : { ...range, since: "365d" };
}

/** @param {{node: string, gpus: LiveGPU[], chosen?: LiveGPU}} props */
function History({ node, gpus, chosen }) {
  /** @type {Answer<NodeHistory>} */
  const answer = useAnswer("gpus/history", { node, ...historyRange() }, fresh.history);
  /** @param {NodeHistory} history */
  function draw(history) {
    if (history.gpus.length > 0) return html`<${HistoryCharts} history=${history} gpus=${gpus} chosen=${chosen} />`;
    return html`<${Empty} title="No readings in this time">
      Choose a longer one, or ${link(to("setup"), "start an agent")} on the node.
    <//>`;
  }
  const note = answer.data && `Means over ${duration(answer.data.period_seconds)}. A gap is unknown, not zero.`;
  const lengthChoice = html`<${Choice} label="Length of history" name="history" choices=${historyLengths} />`;
  return html`<${Card} title="History" note=${note} actions=${lengthChoice}>${showAnswer(answer, draw)}<//>`;
}

const maxFaults = 200;

/** @param {Fault} fault */
function faultName({ xid, sxid, kind }) {
  if (xid) return `Xid ${xid}`;
  if (sxid) return `SXid ${sxid}`;
  return kind;
}

/** @param {{node: string, gpus: LiveGPU[], chosen?: LiveGPU, isDrained?: boolean}} props */
function Faults({ node, gpus, chosen, isDrained }) {
  /** @type {Answer<{faults: Fault[], fault_count: number}>} */
  const answer = useAnswer("faults", { node, ...windowParams(), limit: maxFaults });
  /** @param {{faults: Fault[]}} list */
  function draw(list) {
    // A fault with no UUID may concern any GPU, so it is always shown.
    const faults = list.faults.filter(({ uuid }) => !chosen || !uuid || uuid === chosen.uuid);
    if (faults.length === 0) return remark("None is known in this time range.");
    return table("Faults", faults, [
      ["Began", ({ start }) => clock(start)],
      ["Lasted", ({ start, end }) => (end ? duration(secondsBetween(start, end)) : badge("open", "bad"))],
      ["Fault", faultName],
      ["Device", ({ uuid, pci, port }) => (uuid ? gpuName(uuid, gpus) : (pci ?? port))],
      ["Class", (fault) => fault.class],
      ["Hit", ({ hit }) => (hit.length > 0 ? holderLinks(hit) : "no job that is known"), "among"],
      ["Meaning", ({ meaning, action }) => html`${meaning}<div class="quiet">${!isDrained && action}</div>`, "prose"],
    ]);
  }
  const heading = chosen ? `Faults of ${nameOf(chosen)}` : "Faults";
  const note = (answer.data?.fault_count ?? 0) > maxFaults && `The latest ${maxFaults} in the time range`;
  return html`<${Card} title=${heading} note=${note}>${showAnswer(answer, draw)}<//>`;
}
