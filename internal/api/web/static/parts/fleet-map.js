// The heat map of every GPU.

import { useMemo } from "preact/hooks";
import { categoryTone, colour, scale, solid, stripes, theme } from "../lib/colours.js";
import { count, reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { to } from "../lib/route.js";
import { Legend, Ramp } from "./bars.js";
import { Cells } from "./cells.js";
import { layOutFleet, minSizeForNames } from "./fleet-layout.js";
import { font } from "./surface.js";

/** @typedef {import("../lib/colours.js").Paint} Paint */
/** @typedef {import("./fleet-layout.js").Cell} Cell */
/** @typedef {import("./fleet-layout.js").Layout} Layout */

/**
 * @typedef {object} Colouring
 * @property {(node: FleetNode, gpu: number) => Paint | null} paint returns null if the value is unknown
 * @property {(node: FleetNode, gpu: number) => string | number | null} [text]
 * @property {Children} legend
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
const faultLegend = html`<li><span class="mark">✕</span>Fault</li>`;

/** With smaller cells than this, in pixels, there is no room for a figure. */
const minSizeForFigures = 22;
const maxColouredOwners = 8;

/**
 * Returns what is wrong with a GPU, or null.
 * @param {Fleet} fleet
 * @param {FleetNode} node
 * @param {number} gpu
 */
export function troubleOf(fleet, node, gpu) {
  const state = node.state[gpu];
  const holder = node.holder[gpu];
  if (isFaulty({ node, gpu })) return "fault";
  if (state === "unknown") return "silent";
  if (holder === null) return null;
  if (state === "idle") return "idle";
  return fleet.hung_holders.includes(holder) ? "hung" : null;
}

/**
 * @param {Fleet} fleet
 * @param {FleetNode} node
 * @param {number} gpu
 * @returns {Tenant | undefined}
 */
export const holderOf = (fleet, node, gpu) => fleet.holders[node.holder[gpu] ?? -1];

/** @param {Tenant} holder */
export const ownerName = (holder) => holder.account ?? holder.name;

/** @param {{node: FleetNode, gpu: number}} cell */
const isFaulty = ({ node, gpu }) => node.faults[gpu] > 0 || node.state[gpu] === "lost";

/**
 * Paints idle and hung GPUs so that they stand out, and leaves the rest to another function.
 * @param {Fleet} fleet
 * @param {Colouring["paint"]} paintOthers
 * @returns {Colouring["paint"]}
 */
function highlightWaste(fleet, paintOthers) {
  const idlePaint = { ...solid(heldIdle.tone), framed: true };
  const hungPaint = { ...solid(hung.tone), framed: true };
  return (node, gpu) => {
    const trouble = troubleOf(fleet, node, gpu);
    if (trouble === "idle") return idlePaint;
    if (trouble === "hung") return hungPaint;
    return paintOthers(node, gpu);
  };
}

/**
 * @param {"utilization_percent" | "memory_percent" | "temperature_celsius" | "power_watts"} field
 * @param {{ramp: "cool" | "warm", min: number, max: number, unit: string}} range
 * @param {Omit<import("./bars.js").Part, "size">[]} [extraLegend]
 * @returns {Colouring}
 */
function byReading(field, { ramp, min, max, unit }, extraLegend = []) {
  const paintFor = scale(ramp);
  return {
    paint(node, gpu) {
      const value = node[field][gpu];
      return value === null ? null : paintFor((value - min) / (max - min));
    },
    text: (node, gpu) => node[field][gpu],
    legend: html`<${Legend} parts=${[...extraLegend, unknown]}>
      <${Ramp} name=${ramp} from=${min + unit} to=${max + unit} />
      ${faultLegend}
    <//>`,
  };
}

/** @type {Record<string, (fleet: Fleet) => Colouring>} */
const colouringMakers = {
  activity(fleet) {
    const busy = byReading("utilization_percent", { ramp: "cool", min: 0, max: 100, unit: "% busy" }, [heldIdle, hung]);
    return { ...busy, paint: highlightWaste(fleet, busy.paint) };
  },
  state(fleet) {
    /** @type {Record<string, Paint>} */
    const paints = { active: solid("active"), idle: solid(free.tone) };
    const parts = [{ name: "Working", tone: "active" }, heldIdle, hung, free, unknown];
    return {
      paint: highlightWaste(fleet, (node, gpu) => paints[node.state[gpu]] ?? null),
      legend: html`<${Legend} parts=${parts}>${faultLegend}<//>`,
    };
  },
  memory: () => byReading("memory_percent", { ramp: "cool", min: 0, max: 100, unit: "%" }),
  temperature: () => byReading("temperature_celsius", { ramp: "warm", min: 30, max: 90, unit: " °C" }),
  power({ nodes }) {
    const peak = nodes.reduce((watts, node) => Math.max(watts, ...node.power_watts.map(Number)), 100);
    return byReading("power_watts", { ramp: "warm", min: 0, max: 100 * Math.ceil(peak / 100), unit: " W" });
  },
  holder({ holders }) {
    const others = { name: "Others", tone: "unavailable" };
    const owners = holders.map(ownerName);
    const names = [...new Set(owners)].sort();
    const parts = names.slice(0, maxColouredOwners).map((name, i) => ({ name, tone: categoryTone(i) }));
    const paints = owners.map((owner) => solid((parts.find(({ name }) => name === owner) ?? others).tone));
    const freePaint = solid(free.tone);
    if (names.length > maxColouredOwners) parts.push(others);
    return {
      paint(node, gpu) {
        const holder = node.holder[gpu];
        if (holder !== null) return paints[holder];
        return node.state[gpu] === "unknown" ? null : freePaint;
      },
      legend: html`<${Legend} parts=${[...parts, free, unknown]}>${faultLegend}<//>`,
    };
  },
};

/** @param {{fleet: Fleet, colouring: string}} props */
export function FleetMap({ fleet, colouring }) {
  const colours = useMemo(() => colouringMakers[colouring](fleet), [fleet, colouring, theme()]);
  /**
   * @param {number} width
   * @returns {import("./cells.js").Picture}
   */
  function arrange(width) {
    const layout = layOutFleet(fleet.nodes, width);
    const { cells, height } = layout;
    return {
      cells,
      height,
      paint(context) {
        paintLabels(context, layout);
        paintCells(context, layout, colours);
        ringSmallFaults(context, layout);
      },
      describe: (i) => describe(cells[i], fleet),
      address: (i) => to("fleet", { node: cells[i].node.name, gpu: cells[i].gpu }),
    };
  }
  return html`
    <${Cells} label="Heat map of ${count(fleet.total.gpus, "GPU")}" arrange=${arrange} inputs=${[colours]} />
    ${colours.legend}`;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Layout} layout
 */
function paintLabels(context, { labels }) {
  const characterWidth = 6.5;
  const poolFont = font(13, 600);
  const nodeFont = font(11.5);
  for (const { text, x, y, width, isPool } of labels) {
    context.font = isPool ? poolFont : nodeFont;
    context.fillStyle = colour(isPool ? "text" : "quiet");
    // A long name loses its start, because the names of nodes differ at the end.
    const room = Math.floor(width / characterWidth);
    context.fillText(text.length > room ? `…${text.slice(1 - room)}` : text, x, y);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Layout} layout
 * @param {Colouring} colours
 */
function paintCells(context, { size, cells }, colours) {
  context.font = font(size >= 30 ? 12 : 10, 500);
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.strokeStyle = colour("text");
  context.lineWidth = 1.5;
  const unknownPaint = stripes(context);
  const faultPaint = solid("lost");
  /** @param {Cell} cell */
  function paintOf(cell) {
    if (isFaulty(cell)) return faultPaint;
    return colours.paint(cell.node, cell.gpu) ?? unknownPaint;
  }
  /** @param {Cell} cell */
  function textOf(cell) {
    if (isFaulty(cell)) return "✕";
    if (size < minSizeForFigures) return "";
    return String(colours.text?.(cell.node, cell.gpu) ?? "");
  }
  // Changing the colour is the slow part, so all cells of one colour are drawn together.
  for (const [{ fill, ink, framed }, group] of Map.groupBy(cells, paintOf)) {
    context.fillStyle = fill;
    if (size < minSizeForNames) {
      for (const { x, y } of group) context.fillRect(x, y, size, size);
      continue;
    }
    // The inset keeps the frame within the cell.
    const inset = framed ? 0.75 : 0;
    for (const { x, y } of group) {
      context.beginPath();
      context.roundRect(x + inset, y + inset, size - 2 * inset, size - 2 * inset, size / 7);
      context.fill();
      if (framed) context.stroke();
    }
    context.fillStyle = ink;
    for (const cell of group) context.fillText(textOf(cell), cell.x + size / 2, cell.y + size / 2 + 0.5);
  }
}

/**
 * Draws a ring around faulty cells that are too small to be noticed by their colour alone.
 * @param {CanvasRenderingContext2D} context
 * @param {Layout} layout
 */
function ringSmallFaults(context, { size, cells }) {
  if (size >= minSizeForNames) return;
  context.strokeStyle = colour("lost");
  context.lineWidth = 1.5;
  for (const { x, y } of cells.filter(isFaulty)) context.strokeRect(x - 2.5, y - 2.5, size + 5, size + 5);
}

/**
 * @param {Cell} cell
 * @param {Fleet} fleet
 */
function describeHolder({ node, gpu }, fleet) {
  const holder = holderOf(fleet, node, gpu);
  if (!holder) return node.state[gpu] === "unknown" ? "unknown" : "none";
  return holder.account ? `${holder.name} (${holder.account})` : holder.name;
}

/**
 * Returns the content of a cell's tooltip.
 * @param {Cell} cell
 * @param {Fleet} fleet
 */
function describe(cell, fleet) {
  const { node, gpu } = cell;
  const state = troubleOf(fleet, node, gpu) === "hung" ? "hung" : node.state[gpu];
  const faults = node.faults[gpu];
  const facts = {
    State: faults > 0 ? `${state}, ${count(faults, "fault")}` : state,
    Holder: describeHolder(cell, fleet),
    Busy: reading(node.utilization_percent[gpu], "%"),
    Memory: reading(node.memory_percent[gpu], "%"),
    Temperature: reading(node.temperature_celsius[gpu], " °C"),
    Power: reading(node.power_watts[gpu], " W"),
  };
  return html`
    <b>${node.name}, GPU ${gpu}</b>
    <div class="quiet">${node.model}</div>
    ${Object.entries(facts).map(([name, value]) => html`<p>${name}<span>${value}</span></p>`)}`;
}
