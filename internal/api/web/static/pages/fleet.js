import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { during, go, here, param, to, toJobs, whatIf } from "../lib/route.js";
import { count, grouped, instant, money } from "../lib/spell.js";
import { fleetSummary, Holders, Troubles } from "../parts/fleet-lists.js";
import { colourings, FleetMap } from "../parts/fleet-map.js";
import { Card, Choice, changed, choiceOf, Empty, Heading, link, Stats, Tabs, when } from "../parts/layout.js";
import { Probes } from "../parts/probes.js";
import { Pager, page } from "../parts/table.js";
import { DamagePage } from "./hardware.js";
import { NodePage } from "./node.js";

const nodesPerPage = 4096;

export function FleetPage() {
  return param("node") ? html`<${NodePage} name=${param("node")} />` : html`<${Tabs} views=${{ Now: Fleet, Damage: DamagePage }} />`;
}

function Fleet() {
  /** @type {Answer<Fleet>} */
  const answer = useAnswer("fleet", { pool: param("pool"), ...whatIf(), ...page(nodesPerPage) }, fresh.readings);
  const fleet = answer.data;
  return html`<${Heading} question="What is every GPU doing now?" answer=${fleet && fleetSummary(fleet.total)}
      note=${fleet && `${count(fleet.node_count, "node")}, as of ${instant(fleet.time)}`} />
    ${when(answer, (data) => (data.node_count > 0 || param("pool") ? html`<${Now} fleet=${data} />` : html`<${NoGPUs} />`))}
    <${Probes} />`;
}

function NoGPUs() {
  return html`<${Empty} title="No GPUs yet">Run an agent on each node, or send dcgm-exporter's metrics. ${link(to("setup"), "Set-up")} has the commands.<//>`;
}

/** @param {{fleet: Fleet}} props */
function Now({ fleet }) {
  const { total, currency } = fleet;
  const reports = total.unknown < total.gpus;
  const hasFaults = total.faulty > 0 || fleet.nodes.some((node) => node.node_faults.length > 0);
  /** @param {number} gpus */
  const seen = (gpus) => (reports ? grouped(gpus) : null);
  const running = toJobs({ outcome: "running", ...(param("pool") && { pool: param("pool") }) });
  const stats = [
    { name: "Working", value: seen(total.active - total.hung), href: running, note: reports && `of ${grouped(total.held)} held` },
    { name: "Hung", value: seen(total.hung), href: to("runs"), note: "though they look busy" },
    {
      name: "Held but idle",
      value: seen(total.held_idle),
      href: to("findings", { kind: "idle,partial_use", ...during({ since: "24h" }) }),
      note: reports && `${grouped(total.idle - total.held_idle)} more are free`,
    },
    {
      name: "With a fault",
      value: total.faulty > 0 ? grouped(total.faulty) : seen(0),
      href: to("fleet", { tab: "damage" }),
      note: reports && `${grouped(total.lost)} lost`,
    },
    { name: "Not reporting", value: grouped(total.unknown), href: to("setup"), note: `of ${grouped(total.gpus)}` },
    reports && {
      name: param("pool") ? "Idle, in all pools" : "Idle or free",
      value: money(fleet.idle_cost_per_hour),
      unit: `${currency}/h`,
      href: to("findings"),
      note: currency && `of ${money(fleet.cost_per_hour)}`,
    },
  ];
  const actions = html`${
    fleet.pools.length > 1 &&
    html`<select aria-label="Pool" value=${param("pool")} onChange=${changed((pool) => go(here({ pool })))}>
      <option value="">All pools</option>${fleet.pools.map((pool) => html`<option value=${pool}>${pool}</option>`)}
    </select>`
  }<${Choice} label="Colour by" name="colour" choices=${colourings} />`;
  return html`<${Stats} stats=${stats} />
    <${Card} title="GPUs by pool and node" note="Each cell is a GPU. Choose one for its history." actions=${actions}>
      <${FleetMap} fleet=${fleet} colouring=${choiceOf("colour", colourings)} />
      <${Pager} count=${fleet.node_count} limit=${nodesPerPage} />
    <//>
    ${(reports || hasFaults) && html`<div class="columns"><${Troubles} fleet=${fleet} />${reports && html`<${Holders} fleet=${fleet} />`}</div>`}`;
}
