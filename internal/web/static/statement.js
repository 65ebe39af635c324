// Draws a statement.

import { changed } from "./api.js";
import { bar, element } from "./dom.js";
import { clock, grouped, hours, wait } from "./spell.js";

/** @typedef {import("./api.js").Statement} Statement */
/** @typedef {import("./api.js").Line} Line */

/**
 * @param {Statement} statement
 * @param {Statement} trend the same records by day or by month
 * @param {URLSearchParams} query
 * @returns {HTMLElement[]}
 */
export function drawStatement(statement, trend, query) {
  if (statement.from === null && statement.line_count === 0 && !query.has("where")) {
    return [welcome()];
  }
  const cards = [summary(statement, query), lines(statement, query), capacity(statement), chart(trend), warnings(statement)];
  return cards.filter((card) => card !== null);
}

/** @param {...(Node | string | false | null)} children */
function card(...children) {
  return element("section", { class: "card" }, ...children);
}

function welcome() {
  return card(
    element("h1", {}, "No jobs yet"),
    element("p", {}, "Run one of these, and drop the file on this page."),
    element("pre", {}, "sacct -a -X -D -P -S now-60days -o ALL > jobs.txt\nkubectl get pods,nodes -A -o json > pods.json"),
  );
}

/**
 * @param {Statement} statement
 * @param {URLSearchParams} query
 */
function summary({ from, to, zone, by, currency, total }, query) {
  /** @param {string | null} amount */
  const money = (amount) => (amount === null ? null : `${grouped(amount)} ${currency}`);
  const figures = [
    ["Charged", money(total.cost) ?? "unpriced"],
    ["GPU-hours", hours(total.gpu_seconds)],
    ["Jobs", grouped(total.jobs)],
    ["Hardware cost", money(total.hardware_cost)],
    ["Unrecovered", money(total.unrecovered)],
  ].filter(([, value]) => value !== null);
  const filters = query.getAll("where").map((filter) => {
    const without = changed(query, { offset: "", by: filter.split("=")[0] });
    without.delete("where", filter);
    return element("a", { class: "filter", href: `?${without}`, title: "Remove this filter" }, `${filter} ×`);
  });
  return card(
    element("h1", {}, `GPU statement by ${by.join(" and ")}`),
    element("p", { class: "quiet" }, from && to ? `${clock(from)} to ${clock(to)}, ${zone}` : `All records, ${zone}`),
    ...filters,
    element(
      "dl",
      { class: "headline" },
      ...figures.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))),
    ),
  );
}

/**
 * @param {Statement} statement
 * @returns {[string, (line: Line) => string][]}
 */
function figureColumns({ currency, total }) {
  /** @type {[string, (line: Line) => string, boolean][]} */
  const columns = [
    ["Jobs", (line) => grouped(line.jobs), true],
    ["GPU-hours", (line) => hours(line.gpu_seconds), true],
    ["Unpriced hours", (line) => hours(line.unpriced_gpu_seconds), currency !== null && total.unpriced_gpu_seconds !== "0"],
    [`Cost ${currency ?? ""}`, (line) => grouped(line.cost ?? "unpriced"), true],
    ["Share", (line) => `${line.percent}%`, true],
    ["Wait p50", (line) => wait(line.wait.median_seconds), true],
    ["p95", (line) => wait(line.wait.p95_seconds), true],
  ];
  return columns.filter(([, , wanted]) => wanted).map(([name, value]) => [name, value]);
}

/**
 * @param {Statement} statement
 * @param {URLSearchParams} query
 */
function lines(statement, query) {
  const { by, total } = statement;
  /** @type {(keyof import("./api.js").JobName)[]} */
  const details = by.includes("job") ? ["name", "account", "user", "state"] : [];
  const columns = figureColumns(statement);
  const largest = Math.max(...statement.lines.map((line) => Number(line.gpu_seconds)));
  /** @param {Line} line */
  const figures = (line) => columns.map(([, value]) => element("td", { class: "figure" }, value(line)));
  /** @param {Line} line */
  const row = (line) =>
    element(
      "tr",
      {},
      ...by.map((key) => element("td", {}, keyLabel(line, key, query))),
      ...details.map((name) => element("td", {}, line.job?.[name] ?? "-")),
      ...figures(line),
      element("td", { class: "bar" }, bar({ class: "allocated" }, "width", Number(line.gpu_seconds), largest)),
    );
  const labels = [...by, ...details].map((name) => element("th", { scope: "col" }, name[0].toUpperCase() + name.slice(1)));
  const whole = { ...total, key: {}, percent: total.gpu_seconds === "0" ? "0.0" : "100.0" };
  const table = element(
    "table",
    {},
    element(
      "thead",
      {},
      element("tr", {}, ...labels, ...columns.map(([name]) => element("th", { scope: "col", class: "figure" }, name)), element("td", {})),
    ),
    element("tbody", {}, ...statement.lines.map(row)),
    element("tfoot", {}, element("tr", {}, element("td", { colspan: String(labels.length) }, "Total"), ...figures(whole))),
  );
  return card(element("div", { class: "scroll" }, table), pager(statement, query));
}

/**
 * Links a line to the jobs behind it.
 * @param {Line} line
 * @param {string} key
 * @param {URLSearchParams} query
 */
function keyLabel(line, key, query) {
  const label = line.key[key] ?? element("i", {}, "unknown");
  if (line.job || line.jobs === 0) {
    return label;
  }
  const narrowed = changed(query, { by: "job", offset: "" });
  for (const [name, value] of Object.entries(line.key)) {
    narrowed.append("where", `${name}=${value ?? ""}`);
  }
  return element("a", { href: `?${narrowed}` }, label);
}

/**
 * @param {Statement} statement
 * @param {URLSearchParams} query
 */
function pager({ lines, line_count: count }, query) {
  if (lines.length === count) {
    return null;
  }
  const from = Number(query.get("offset"));
  const to = from + lines.length;
  return element(
    "p",
    { class: "legend quiet" },
    `Lines ${grouped(from + 1)} to ${grouped(to)} of ${grouped(count)}`,
    from > 0 && element("a", { href: `?${changed(query, { offset: "" })}` }, "First"),
    to < count && element("a", { href: `?${changed(query, { offset: String(to) })}` }, "Next"),
  );
}

/** @param {Statement} statement */
function capacity({ total, currency }) {
  const { capacity: all, oversold, unallocated, unavailable } = total.split;
  if (all === null || oversold === null || unallocated === null || unavailable === null) {
    return null;
  }
  const terms = Object.entries({ allocated: total.gpu_seconds, unallocated, unavailable });
  const worth = total.unallocated_cost === null ? "" : `, worth ${grouped(total.unallocated_cost)} ${currency}`;
  return card(
    element("h2", {}, `Where ${hours(all)} GPU-hours of capacity went`, oversold !== "0" && ` (and ${hours(oversold)} oversold)`),
    element(
      "div",
      { class: "stack" },
      ...terms.map(([name, seconds]) => bar({ class: name }, "width", Number(seconds), Number(all) + Number(oversold))),
    ),
    element(
      "p",
      { class: "legend" },
      ...terms.map(([name, seconds]) =>
        element("span", {}, element("span", { class: `swatch ${name}` }), `${hours(seconds)} ${name}`, name === "unallocated" && worth),
      ),
    ),
  );
}

const maxChartBars = 400;

/** @param {Statement} trend */
function chart({ by: [key], lines }) {
  if (lines.length < 2) {
    return null;
  }
  const held = new Map(lines.map((line) => [line.key[key] ?? "", line.gpu_seconds]));
  const named = [...held.keys()];
  const last = named[named.length - 1];
  // A period in which nothing ran has no line, but needs its gap.
  /** @type {string[]} */
  const periods = [];
  for (const at = new Date(named[0]); periods.at(-1) !== last && periods.length < maxChartBars; ) {
    periods.push(at.toISOString().slice(0, last.length));
    at.setUTCMonth(at.getUTCMonth() + Number(key === "month"), at.getUTCDate() + Number(key === "day"));
  }
  const peak = [...held.values()].reduce((a, b) => (Number(b) > Number(a) ? b : a));
  const bars = periods.map((period) => {
    const seconds = held.get(period) ?? "0";
    return bar({ class: "allocated", title: `${period}: ${hours(seconds)} GPU-hours` }, "height", Number(seconds), Number(peak));
  });
  return card(
    element("h2", {}, `GPU-hours by ${key} `, element("span", { class: "quiet" }, `(peak ${hours(peak)})`)),
    element("div", { class: "columns" }, ...bars),
    element("p", { class: "axis quiet" }, element("span", {}, periods[0]), element("span", {}, periods[periods.length - 1])),
  );
}

/** @param {Statement} statement */
function warnings(statement) {
  if (statement.warnings.length === 0) {
    return null;
  }
  return card(
    element("h2", {}, "Before you rely on this"),
    element("ul", {}, ...statement.warnings.map((text) => element("li", {}, text))),
  );
}
