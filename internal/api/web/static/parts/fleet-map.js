// The heat map of every GPU. Cells shrink until the fleet fits on a screen.

import { useMemo } from "preact/hooks";
import { colour, kind, scale, solid, stripes, theme } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { to } from "../lib/route.js";
import { count, reading } from "../lib/spell.js";
import { Legend, Ramp } from "./bars.js";
import { Cells } from "./cells.js";
import { font } from "./surface.js";

/** @typedef {import("../lib/colours.js").Paint} Paint */
/** @typedef {import("./cells.js").Box & {node: FleetNode, gpu: number}} Cell */

/**
 * @typedef {object} Colouring
 * @property {(node: FleetNode, gpu: number) => Paint | null} paint null is unknown
 * @property {(node: FleetNode, gpu: number) => string | number | null} [text]
 * @property {Children} key
 */

export const colourings = {
  activity: "Activity",
  state: "State",
  memory: "Memory",
  temperature: "Temperature",
  power: "Power",
  holder: "Holder",
};

const unknown = { name: "Unknown", tone: "unknown" };
const heldIdle = { name: "Held but idle", tone: "idle" };
const hung = { name: "Busy but hung", tone: "hung" };
const free = { name: "Free", tone: "unallocated" };
const faultKey = html`<li><span class="mark">✕</span>Fault</li>`;

/** What is wrong with a GPU, if anything is. @param {Fleet} fleet @param {FleetNode} node @param {number} gpu */
export function troubleOf(fleet, node, gpu) {
  const [state, holder] = [node.state[gpu], node.holder[gpu]];
  if (isFaulty({ node, gpu })) return "fault";
  if (state === "unknown") return "silent";
  if (holder === null) return null;
  return state === "idle" ? "idle" : fleet.hung_holders.includes(holder) ? "hung" : null;
}

/** @param {{node: FleetNode, gpu: number}} cell */
const isFaulty = ({ node, gpu }) => node.faults[gpu] > 0 || node.state[gpu] === "lost";

/** Lets wasted GPUs stand out of another colouring. @param {Fleet} fleet @param {Colouring["paint"]} otherwise @returns {Colouring["paint"]} */
function wasteFirst(fleet, otherwise) {
  const paints = new Map(Object.entries({ idle: { ...solid(heldIdle.tone), framed: true }, hung: { ...solid(hung.tone), framed: true } }));
  return (node, gpu) => paints.get(troubleOf(fleet, node, gpu) ?? "") ?? otherwise(node, gpu);
}

/**
 * @param {"utilization_percent" | "memory_percent" | "temperature_celsius" | "power_watts"} field
 * @param {"cool" | "warm"} name
 * @param {[number, number, string]} range with its unit
 * @param {Omit<import("./bars.js").Part, "size">[]} [more] for the key
 * @returns {Colouring}
 */
function byReading(field, name, [least, most, unit], more = []) {
  const paint = scale(name);
  return {
    paint: ({ [field]: values }, gpu) => (values[gpu] === null ? null : paint((values[gpu] - least) / (most - least))),
    text: (node, gpu) => node[field][gpu],
    key: html`<${Legend} parts=${[...more, unknown]}><${Ramp} name=${name} from=${least + unit} to=${most + unit} />${faultKey}<//>`,
  };
}

/** @type {Record<string, (fleet: Fleet) => Colouring>} */
const colourers = {
  activity(fleet) {
    const busy = byReading("utilization_percent", "cool", [0, 100, "% busy"], [heldIdle, hung]);
    return { ...busy, paint: wasteFirst(fleet, busy.paint) };
  },
  state(fleet) {
    /** @type {Record<string, Paint>} */
    const paints = { active: solid("active"), idle: solid(free.tone) };
    const parts = [{ name: "Working", tone: "active" }, heldIdle, hung, free, unknown];
    return {
      paint: wasteFirst(fleet, (node, gpu) => paints[node.state[gpu]] ?? null),
      key: html`<${Legend} parts=${parts}>${faultKey}<//>`,
    };
  },
  memory: () => byReading("memory_percent", "cool", [0, 100, "%"]),
  temperature: () => byReading("temperature_celsius", "warm", [30, 90, " °C"]),
  power({ nodes }) {
    const most = nodes.reduce((watts, node) => Math.max(watts, ...node.power_watts.map(Number)), 100);
    return byReading("power_watts", "warm", [0, 100 * Math.ceil(most / 100), " W"]);
  },
  holder({ holders }) {
    const owners = holders.map((holder) => holder.account ?? holder.name);
    const names = [...new Set(owners)].sort();
    const named = names.slice(0, 8).map((name, i) => ({ name, tone: kind(i) }));
    const paints = owners.map((owner) => solid(named.find(({ name }) => name === owner)?.tone ?? "unavailable"));
    const none = solid(free.tone);
    return {
      paint: (node, gpu) => paints[node.holder[gpu] ?? -1] ?? (node.state[gpu] === "unknown" ? null : none),
      key: html`<${Legend} parts=${[...named, ...(names.length > 8 ? [{ name: "Others", tone: "unavailable" }] : []), free, unknown]}>${faultKey}<//>`,
    };
  },
};

/** @param {{fleet: Fleet, colouring: string}} props */
export function FleetMap({ fleet, colouring }) {
  const colours = useMemo(() => colourers[colouring](fleet), [fleet, colouring, theme()]);
  /** @param {number} width @returns {import("./cells.js").Picture} */
  function arrange(width) {
    const plan = fit(fleet.nodes, width);
    return {
      ...plan,
      paint: (context) => paint(context, plan, colours),
      describe: (i) => describe(plan.cells[i], fleet),
      address: (i) => to("fleet", { node: plan.cells[i].node.name, gpu: plan.cells[i].gpu }),
    };
  }
  return html`<${Cells} label="Heat map of ${count(fleet.total.gpus, "GPU")}" arrange=${arrange} inputs=${[colours]} />${colours.key}`;
}

const sizes = Array.from({ length: 33 }, (_, i) => 36 - i);
const wantedHeight = 640;
const cellsAcross = 8;
/** Cells of this size have room for a figure, and of the next for their node's name. */
const [figuresFrom, namesFrom] = [22, 11];

/** @param {FleetNode[]} nodes @param {number} width */
function fit(nodes, width) {
  const pools = [...Map.groupBy(nodes, (node) => node.pool)].map(([name, members]) => ({
    name,
    nodes: members,
    largest: members.reduce((most, node) => Math.max(most, node.state.length), 1),
  }));
  /** @param {number} size @param {(typeof pools)[0]} pool */
  function grid(size, { nodes, largest }) {
    const [pitch, named] = [size + (size >= 14 ? 2 : 1), size >= namesFrom];
    const [gap, top] = [named ? 16 : 4, named ? 19 : 0];
    const across = Math.max(Math.min(largest, cellsAcross) * pitch + gap, named ? 104 : 0);
    const down = Math.ceil(largest / cellsAcross) * pitch + top + (named ? 8 : 1);
    const columns = Math.max(1, Math.floor((width + gap) / across));
    return {
      pitch,
      top,
      across,
      down,
      columns,
      fits: across - gap <= width,
      height: (named ? 34 : 30) + Math.ceil(nodes.length / columns) * down,
    };
  }
  /** @param {number} size */
  const fits = (size) =>
    pools.every((pool) => grid(size, pool).fits) && pools.reduce((sum, pool) => sum + grid(size, pool).height, 0) <= wantedHeight;
  const largest = sizes.find(fits) ?? sizes[sizes.length - 1];
  // Cells that are a little smaller may make room for one more node in each row.
  const size =
    sizes.find((other) => other >= 0.82 * largest && pools[0] && grid(other, pools[0]).columns > grid(largest, pools[0]).columns) ??
    largest;

  /** @type {Cell[]} */
  const cells = [];
  /** @type {{text: string, x: number, y: number, width: number, isPool?: boolean}[]} */
  const labels = [];
  let height = 0;
  for (const pool of pools) {
    const { pitch, top, across, down, columns, height: needed } = grid(size, pool);
    const gpus = pool.nodes.reduce((sum, node) => sum + node.state.length, 0);
    labels.push({ text: `${pool.name || "No pool"} · ${count(gpus, "GPU")}`, x: 0, y: height + 14, width, isPool: true });
    for (const [n, node] of pool.nodes.entries()) {
      const [x, y] = [(n % columns) * across, height + 24 + Math.floor(n / columns) * down];
      if (top > 0) labels.push({ text: node.name, x, y: y + 12, width: across - 12 });
      for (const gpu of node.state.keys()) {
        cells.push({
          node,
          gpu,
          x: x + (gpu % cellsAcross) * pitch,
          y: y + top + Math.floor(gpu / cellsAcross) * pitch,
          width: size,
          height: size,
        });
      }
    }
    height += needed;
  }
  return { size, cells, labels, height };
}

/** @param {CanvasRenderingContext2D} context @param {ReturnType<typeof fit>} plan @param {Colouring} colours */
function paint(context, { size, cells, labels }, colours) {
  const [poolFont, nodeFont] = [font(13, 600), font(11.5)];
  for (const { text, x, y, width, isPool } of labels) {
    Object.assign(context, { font: isPool ? poolFont : nodeFont, fillStyle: colour(isPool ? "text" : "quiet") });
    const room = Math.floor(width / 6.5);
    context.fillText(text.length > room ? `…${text.slice(1 - room)}` : text, x, y); // nodes' names differ at the end
  }
  Object.assign(context, { font: font(size >= 30 ? 12 : 10, 500), textAlign: "center", textBaseline: "middle" });
  const [missing, faulty] = [stripes(context), solid("lost")];
  // Changing the colour is what takes time, so the cells of each are drawn together.
  for (const [{ fill, ink, framed }, alike] of Map.groupBy(cells, (cell) =>
    isFaulty(cell) ? faulty : (colours.paint(cell.node, cell.gpu) ?? missing),
  )) {
    Object.assign(context, { fillStyle: fill, strokeStyle: colour("text"), lineWidth: 1.5 });
    for (const { x, y } of alike) {
      if (size < namesFrom) {
        context.fillRect(x, y, size, size);
      } else {
        context.beginPath();
        const inset = framed ? 0.75 : 0; // so that the frame stays within the cell
        context.roundRect(x + inset, y + inset, size - 2 * inset, size - 2 * inset, size / 7);
        context.fill();
        if (framed) context.stroke();
      }
    }
    context.fillStyle = ink;
    for (const cell of size >= namesFrom ? alike : []) {
      const text = isFaulty(cell) ? "✕" : size >= figuresFrom ? colours.text?.(cell.node, cell.gpu) : null;
      context.fillText(String(text ?? ""), cell.x + size / 2, cell.y + size / 2 + 0.5);
    }
  }
  // A small cell's colour alone would be lost in a large fleet.
  Object.assign(context, { strokeStyle: colour("lost"), lineWidth: 1.5 });
  for (const { x, y } of size < namesFrom ? cells.filter(isFaulty) : []) context.strokeRect(x - 2.5, y - 2.5, size + 5, size + 5);
}

/** @param {Cell} cell @param {Fleet} fleet */
function describe({ node, gpu }, fleet) {
  const state = troubleOf(fleet, node, gpu) === "hung" ? "hung" : node.state[gpu];
  const holder = fleet.holders[node.holder[gpu] ?? -1];
  const facts = {
    State: state + (node.faults[gpu] > 0 ? `, ${count(node.faults[gpu], "fault")}` : ""),
    Holder: holder ? holder.name + (holder.account ? ` (${holder.account})` : "") : node.state[gpu] === "unknown" ? "unknown" : "none",
    Busy: reading(node.utilization_percent[gpu], "%"),
    Memory: reading(node.memory_percent[gpu], "%"),
    Temperature: reading(node.temperature_celsius[gpu], " °C"),
    Power: reading(node.power_watts[gpu], " W"),
  };
  return html`<b>${node.name}, GPU ${gpu}</b><div class="quiet">${node.model}</div>
    ${Object.entries(facts).map(([name, value]) => html`<p>${name}<span>${value}</span></p>`)}`;
}
