import { fresh, useAnswer } from "../lib/answer.js";
import { kind } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { here, param, to, toJobs, whatIf, windowParams } from "../lib/route.js";
import { hasSamples } from "../lib/session.js";
import { ago, clock, count, gibibyte, money, reading, span } from "../lib/spell.js";
import { meter, swatch } from "../parts/bars.js";
import { fleetSummary, holderLinks } from "../parts/fleet-lists.js";
import { gpuName, HistoryCharts } from "../parts/history.js";
import { badge, Card, Choice, choiceOf, Empty, Heading, link, when } from "../parts/layout.js";
import { Probes } from "../parts/probes.js";
import { Processes } from "../parts/processes.js";
import { table } from "../parts/table.js";
import { NodeDamage, useNodeDamage } from "./hardware.js";

/** @param {{name: string}} props */
export function NodePage({ name }) {
  /** @type {Answer<Fleet>} */
  const answer = useAnswer("fleet", { node: name }, fresh.readings);
  if (answer.error?.status === 404) {
    return html`<${Heading} question="There is no node ${name}" answer=${link(to("fleet"), "See all nodes")} note="No node list, job, fault or reading names it." />`;
  }
  return when(answer, (fleet) => html`<${Node} name=${name} total=${fleet.total} />`);
}

/** @param {{name: string, total: Fleet["total"]}} props */
function Node({ name, total }) {
  /** @type {Answer<Board>} */
  const answer = useAnswer(hasSamples() ? "gpus" : null, { node: name, ...whatIf() }, fresh.readings);
  const gpus = answer.data?.gpus ?? [];
  // The heat map knows a GPU only by its place on the node.
  const chosen = gpus.find((gpu, place) => gpu.uuid === param("gpu") || String(place) === param("gpu"));
  const harm = useNodeDamage(name);
  return html`<${Heading} question="What is ${name} doing, and is it healthy?" answer=${!answer.loading && summary(total, answer.data) + (harm?.sentence ?? "")} note=${gpus[0]?.model}>
      <div class="actions"><a class="button" href=${toJobs({ node: name })}>Jobs on this node</a><a class="button" href=${to("fleet")}>All nodes</a></div>
    <//>
    ${hasSamples() && when(answer, (board) => board.gpus.length > 0 && html`<${Readings} board=${board} chosen=${chosen} />`)}
    ${gpus.length > 0 && html`<${Processes} gpus=${gpus} chosen=${chosen} />`}
    ${harm && html`<${NodeDamage} ...${harm} gpus=${gpus} />`}
    ${hasSamples() && html`<${History} node=${name} gpus=${gpus} chosen=${chosen} />`}
    <${Faults} node=${name} gpus=${gpus} gpu=${chosen} isDrained=${harm?.damage.drained} />
    <${Probes} node=${name} />`;
}

/** @param {Fleet["total"]} total @param {Board | null} board */
function summary(total, board) {
  const use = board?.gpus.length ? fleetSummary(total) : "It has sent no readings in the last day.";
  const faults = [...(board?.gpus.flatMap((gpu) => gpu.faults) ?? []), ...(board?.node_faults.map((fault) => fault.meaning) ?? [])];
  if (faults.length === 0) return use;
  return `${use} ${count(faults.length, "open fault")}: ${faults[0].replace(/\.$/, "")}.`;
}

/** @param {LiveGPU} gpu */
const nameOf = (gpu) => gpuName(gpu.uuid, [gpu]);

/** @param {{board: Board, chosen?: LiveGPU}} props */
function Readings({ board, chosen }) {
  /** @type {(LiveUse & {label: Children, gpu?: LiveGPU})[]} */
  const rows = board.gpus.flatMap((gpu, i) => [
    {
      ...gpu,
      gpu,
      label: html`${swatch(kind(i))} <a href=${here({ gpu: gpu === chosen ? "" : gpu.uuid })} title=${gpu.uuid}>${gpu === chosen ? html`<b>${nameOf(gpu)} ×</b>` : nameOf(gpu)}</a>`,
    },
    ...gpu.mig_instances.map((part) => ({ ...part, label: `└ MIG ${part.profile ?? part.gpu_instance_id}` })),
  ]);
  /** @param {(typeof rows)[0]} row */
  function state({ state, quiet_since: since, holders, gpu, hung }) {
    if (gpu?.faults.length || state === "lost") return badge(state === "lost" ? state : "fault", "bad");
    if (hung) return badge("hung", "bad");
    if (state === "idle" && since)
      return badge(`idle ${span((Date.parse(board.time) - Date.parse(since)) / 1000)}`, holders.length ? "warn" : "plain");
    return state === "active" ? badge(state, "good") : null;
  }
  /** @param {number | null} bytes */
  const gib = (bytes) => reading(bytes === null ? null : bytes / gibibyte);
  const agent = board.agents[0];
  return html`<${Card} title="Now" note=${chosen ? `${nameOf(chosen)} is ${chosen.uuid}` : "Choose a GPU to single out its history and faults."}>
    ${agent?.trouble && html`<p class="notice warn">Its agent says: ${agent.trouble}. Run gputally doctor on the node.</p>`}
    ${rows.some((row) => row.holders_by_count) && html`<p class="quiet">The readings name no holders. The scheduler says how many of these GPUs are held, and the busy ones are taken to be those.</p>`}
    ${table("GPUs", rows, [
      ["GPU", (row) => row.label],
      ["State", state],
      [
        "Held by",
        (row) => (row.holders.length ? holderLinks(row.holders) : row.state === "unknown" || row.holders_by_count ? null : "nobody"),
        "among",
      ],
      ["Busy", (row) => reading(row.utilization_percent, "%"), "figure"],
      ["Load", (row) => meter(row.utilization_percent, 100, "Busy"), "bar slim minor"],
      [
        "Memory GiB",
        (row) => (row.memory_used_bytes === null ? null : `${gib(row.memory_used_bytes)} / ${gib(row.memory_total_bytes)}`),
        "figure",
      ],
      ["Temperature", ({ gpu }) => (gpu ? reading(gpu.temperature_celsius, " °C") : ""), "figure"],
      ["Power", ({ gpu }) => (gpu ? reading(gpu.power_watts, " W") : ""), "figure"],
      [`${board.currency ?? "Cost"}/h`, ({ gpu }) => (gpu ? money(gpu.cost_per_hour) : ""), "figure"],
      ["Seen", ({ gpu }) => (gpu ? ago(gpu.seen, board.time) : ""), "figure"],
    ])}
  <//>`;
}

const lengths = { "1h": "Hour", "24h": "Day", "7d": "Week", range: "Time range" };

/** @param {{node: string, gpus: LiveGPU[], chosen?: LiveGPU}} props */
function History({ node, gpus, chosen }) {
  const length = choiceOf("history", lengths);
  const range = windowParams();
  // With all records chosen, the API would give the last hour.
  const unbounded = [range.month, range.since, range.from].flat().every((value) => !value);
  /** @type {Answer<NodeHistory>} */
  const answer = useAnswer(
    "gpus/history",
    { node, ...(length === "range" ? { ...range, ...(unbounded && { since: "365d" }) } : { since: length }) },
    fresh.history,
  );
  /** @param {NodeHistory} history */
  function draw(history) {
    if (history.gpus.length === 0)
      return html`<${Empty} title="No readings in this time">Choose a longer one, or ${link(to("setup"), "start an agent")} on the node.<//>`;
    return html`<${HistoryCharts} history=${history} gpus=${gpus} chosen=${chosen} />`;
  }
  return html`<${Card} title="History" note=${answer.data && `Means over ${span(answer.data.period_seconds)}. A gap is unknown, not zero.`}
    actions=${html`<${Choice} label="Length of history" name="history" choices=${lengths} />`}>${when(answer, draw)}<//>`;
}

const maxFaults = 200;

/** @param {{node: string, gpus: LiveGPU[], gpu?: LiveGPU, isDrained?: boolean}} props */
function Faults({ node, gpus, gpu, isDrained }) {
  /** @type {Answer<{faults: Fault[], fault_count: number}>} */
  const answer = useAnswer("faults", { node, ...windowParams(), limit: maxFaults });
  return html`<${Card} title=${gpu ? `Faults of ${nameOf(gpu)}` : "Faults"} note=${(answer.data?.fault_count ?? 0) > maxFaults && `The latest ${maxFaults} in the time range`}>
    ${when(answer, (list) => {
      const faults = list.faults.filter((fault) => !gpu || !fault.uuid || fault.uuid === gpu.uuid);
      if (faults.length === 0) return html`<p class="quiet">None is known in this time range.</p>`;
      return table("Faults", faults, [
        ["Began", (fault) => clock(fault.start)],
        ["Lasted", (fault) => (fault.end ? span((Date.parse(fault.end) - Date.parse(fault.start)) / 1000) : badge("open", "bad"))],
        ["Fault", (fault) => (fault.xid ? `Xid ${fault.xid}` : fault.sxid ? `SXid ${fault.sxid}` : fault.kind)],
        ["Device", (fault) => (fault.uuid ? gpuName(fault.uuid, gpus) : (fault.pci ?? fault.port))],
        ["Class", (fault) => fault.class],
        ["Hit", (fault) => (fault.hit.length ? holderLinks(fault.hit) : "no job that is known"), "among"],
        ["Meaning", (fault) => html`${fault.meaning}<div class="quiet">${!isDrained && fault.action}</div>`, "prose"],
      ]);
    })}
  <//>`;
}
