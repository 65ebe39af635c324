import { fresh, useAnswer } from "../lib/answer.js";
import { count, grouped, instant, isOrAre, money } from "../lib/format.js";
import { html } from "../lib/html.js";
import { during, go, here, param, to, toJobs, whatIf } from "../lib/route.js";
import { fleetSummary, Holders, Troubles } from "../parts/fleet-lists.js";
import { colourings, FleetMap } from "../parts/fleet-map.js";
import { withValue } from "../parts/forms.js";
import { Card, Choice, choiceOf, Empty, Heading, link, Stats, showAnswer, Tabs } from "../parts/layout.js";
import { Probes } from "../parts/probes.js";
import { Pager, pageParams } from "../parts/table.js";
import { DamageTab } from "./hardware.js";
import { NodePage } from "./node.js";

const nodesPerPage = 4096;

export function FleetPage() {
  if (param("node")) return html`<${NodePage} name=${param("node")} />`;
  return html`<${Tabs} views=${{ Now: NowTab, Damage: DamageTab }} />`;
}

function NowTab() {
  /** @type {Answer<Fleet>} */
  const answer = useAnswer("fleet", { pool: param("pool"), ...whatIf(), ...pageParams(nodesPerPage) }, fresh.readings);
  const fleet = answer.data;
  const note = fleet && `${count(fleet.node_count, "node")}, as of ${instant(fleet.time)}`;
  /** @param {Fleet} data */
  function draw(data) {
    if (data.node_count > 0 || param("pool")) return html`<${FleetNow} fleet=${data} />`;
    return html`<${Empty} title="No GPUs yet">
      Run an agent on each node, or send dcgm-exporter's metrics. ${link(to("setup"), "Set-up")} has the commands.
    <//>`;
  }
  return html`
    <${Heading} question="What is every GPU doing now?" answer=${fleet && fleetSummary(fleet.total)} note=${note} />
    ${showAnswer(answer, draw)}
    <${Probes} />`;
}

/** @param {Fleet} fleet */
const anyGPUReports = ({ total }) => total.unknown < total.gpus;

/** @param {Fleet} fleet */
function figures(fleet) {
  const { total, currency } = fleet;
  const pool = param("pool");
  const hasReadings = anyGPUReports(fleet);
  /**
   * Without readings, a count of zero would be a guess.
   * @param {number} gpus
   */
  const ifKnown = (gpus) => (hasReadings ? grouped(gpus) : null);
  const free = total.idle - total.held_idle;
  return [
    {
      name: "Working",
      value: ifKnown(total.active - total.hung),
      href: toJobs({ outcome: "running", ...(pool && { pool }) }),
      note: hasReadings && `of ${grouped(total.held)} held`,
    },
    { name: "Hung", value: ifKnown(total.hung), href: to("runs"), note: "though they look busy" },
    {
      name: "Held but idle",
      value: ifKnown(total.held_idle),
      href: to("findings", { kind: "idle,partial_use", ...during({ since: "24h" }) }),
      note: hasReadings && `${grouped(free)} more ${isOrAre(free)} free`,
    },
    {
      name: "With a fault",
      value: total.faulty > 0 ? grouped(total.faulty) : ifKnown(0),
      href: to("fleet", { tab: "damage" }),
      note: hasReadings && `${grouped(total.lost)} lost`,
    },
    { name: "Not reporting", value: grouped(total.unknown), href: to("setup"), note: `of ${grouped(total.gpus)}` },
    hasReadings && {
      name: pool ? "Idle, in all pools" : "Idle or free",
      value: money(fleet.idle_cost_per_hour),
      unit: `${currency}/h`,
      href: to("findings"),
      note: currency && `of ${money(fleet.cost_per_hour)}`,
    },
  ];
}

/** @param {{pools: string[]}} props */
function PoolPicker({ pools }) {
  return html`<select aria-label="Pool" value=${param("pool")} onChange=${withValue((pool) => go(here({ pool })))}>
    <option value="">All pools</option>
    ${pools.map((pool) => html`<option value=${pool}>${pool}</option>`)}
  </select>`;
}

/** @param {{fleet: Fleet}} props */
function FleetNow({ fleet }) {
  const hasReadings = anyGPUReports(fleet);
  const hasFaults = fleet.total.faulty > 0 || fleet.nodes.some((node) => node.node_faults.length > 0);
  const actions = html`
    ${fleet.pools.length > 1 && html`<${PoolPicker} pools=${fleet.pools} />`}
    <${Choice} label="Colour by" name="colour" choices=${colourings} />`;
  const lists = html`<div class="columns">
    <${Troubles} fleet=${fleet} />
    ${hasReadings && html`<${Holders} fleet=${fleet} />`}
  </div>`;
  return html`
    <${Stats} stats=${figures(fleet)} />
    <${Card} title="GPUs by pool and node" note="Each cell is a GPU. Choose one for its history." actions=${actions}>
      <${FleetMap} fleet=${fleet} colouring=${choiceOf("colour", colourings)} />
      <${Pager} count=${fleet.node_count} limit=${nodesPerPage} />
    <//>
    ${(hasReadings || hasFaults) && lists}`;
}
