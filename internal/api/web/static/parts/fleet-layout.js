// Places the cells of the fleet's heat map. Cells shrink until the fleet fits on a screen. Sizes are in pixels.

import { count } from "../lib/format.js";
import { addUp } from "../lib/numbers.js";

/** @typedef {import("./cells.js").Box & {node: FleetNode, gpu: number}} Cell */
/** @typedef {{text: string, x: number, y: number, width: number, isPool?: boolean}} Label */
/** @typedef {{name: FleetNode["pool"], nodes: FleetNode[], maxGPUsPerNode: number}} Pool */
/** @typedef {{size: number, cells: Cell[], labels: Label[], height: number}} Layout */

const largestSize = 36;
const smallestSize = 4;
/** The possible sizes of a cell, largest first. */
const sizes = Array.from({ length: largestSize - smallestSize + 1 }, (_, i) => largestSize - i);
const wantedHeight = 640;
const cellsPerRow = 8;

/** With smaller cells than this, there is no room for the names of nodes. */
export const minSizeForNames = 11;

const namedSpacing = { gap: 16, nameHeight: 19, minNodeWidth: 104, bottom: 8, poolHeading: 34 };
const compactSpacing = { gap: 4, nameHeight: 0, minNodeWidth: 0, bottom: 1, poolHeading: 30 };

/**
 * Measures the grid of a pool's nodes for one size of cell.
 * @param {Pool} pool
 * @param {number} size
 * @param {number} width
 */
function measureGrid({ nodes, maxGPUsPerNode }, size, width) {
  const { gap, nameHeight, minNodeWidth, bottom, poolHeading } =
    size >= minSizeForNames ? namedSpacing : compactSpacing;
  const pitch = size + (size >= 14 ? 2 : 1);
  const nodeWidth = Math.max(Math.min(maxGPUsPerNode, cellsPerRow) * pitch + gap, minNodeWidth);
  const nodeHeight = Math.ceil(maxGPUsPerNode / cellsPerRow) * pitch + nameHeight + bottom;
  const columns = Math.max(1, Math.floor((width + gap) / nodeWidth));
  const height = poolHeading + Math.ceil(nodes.length / columns) * nodeHeight;
  return { pitch, nameHeight, nodeWidth, nodeHeight, columns, height, fitsWidth: nodeWidth - gap <= width };
}

/**
 * @param {Pool[]} pools
 * @param {number} width
 */
function chooseSize(pools, width) {
  /** @param {number} size */
  function fits(size) {
    const grids = pools.map((pool) => measureGrid(pool, size, width));
    return grids.every((grid) => grid.fitsWidth) && addUp(grids.map((grid) => grid.height)) <= wantedHeight;
  }
  const largest = sizes.find(fits) ?? smallestSize;
  if (pools.length === 0) return largest;

  // Cells that are a little smaller may make room for one more node in each row.
  /** @param {number} size */
  const columnsAt = (size) => measureGrid(pools[0], size, width).columns;
  return sizes.find((size) => size >= 0.82 * largest && columnsAt(size) > columnsAt(largest)) ?? largest;
}

/**
 * @param {FleetNode[]} nodes
 * @returns {Pool[]}
 */
function poolsOf(nodes) {
  return [...Map.groupBy(nodes, (node) => node.pool)].map(([name, members]) => ({
    name,
    nodes: members,
    maxGPUsPerNode: members.reduce((most, node) => Math.max(most, node.state.length), 1),
  }));
}

/**
 * @param {FleetNode[]} nodes
 * @param {number} width
 * @returns {Layout}
 */
export function layOutFleet(nodes, width) {
  const pools = poolsOf(nodes);
  const size = chooseSize(pools, width);
  /** @type {Cell[]} */
  const cells = [];
  /** @type {Label[]} */
  const labels = [];
  let poolTop = 0;
  for (const pool of pools) {
    const grid = measureGrid(pool, size, width);
    const gpuCount = addUp(pool.nodes.map((node) => node.state.length));
    const heading = `${pool.name || "No pool"} · ${count(gpuCount, "GPU")}`;
    labels.push({ text: heading, x: 0, y: poolTop + 14, width, isPool: true });
    for (const [i, node] of pool.nodes.entries()) {
      const left = (i % grid.columns) * grid.nodeWidth;
      const top = poolTop + 24 + Math.floor(i / grid.columns) * grid.nodeHeight;
      if (grid.nameHeight > 0) labels.push({ text: node.name, x: left, y: top + 12, width: grid.nodeWidth - 12 });
      for (const gpu of node.state.keys()) {
        const x = left + (gpu % cellsPerRow) * grid.pitch;
        const y = top + grid.nameHeight + Math.floor(gpu / cellsPerRow) * grid.pitch;
        cells.push({ node, gpu, x, y, width: size, height: size });
      }
    }
    poolTop += grid.height;
  }
  return { size, cells, labels, height: poolTop };
}
