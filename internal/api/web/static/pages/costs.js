import { useAnswer } from "../lib/answer.js";
import { download } from "../lib/api.js";
import { html } from "../lib/html.js";
import { during, filters, go, here, narrowed, param, selection, to, toJob, toJobs } from "../lib/route.js";
import { seesAll } from "../lib/session.js";
import { count, grouped, hours, money, rounded, span, title, windowOf } from "../lib/spell.js";
import { Adjustments } from "../parts/adjustments.js";
import { Legend, Stack } from "../parts/bars.js";
import { Filters, groupings } from "../parts/filters.js";
import { Action, badge, Card, changed, Heading, known, link, Stats, Tabs, Warnings, when } from "../parts/layout.js";
import { heldParts, isObserved } from "../parts/split.js";
import { Pager, page, table } from "../parts/table.js";
import { Trend } from "../parts/trend.js";
import { Budgets } from "./budgets.js";
import { NoJobs } from "./jobs.js";
import { Periods } from "./periods.js";
import { Prices } from "./prices.js";

const limit = 100;
const formats = ["CSV", "FOCUS", "HTML", "JSON"];

export function CostsPage() {
  return html`<${Tabs} views=${{ Statement, Budgets, Periods, Prices }} />`;
}

function Statement() {
  const by = param("by") || "account";
  const asked = { ...selection(), by, unallocated: param("unallocated") };
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...asked, ...page(limit) });
  const statement = answer.data;
  const downloads = formats.map(
    (name) => html`<${Action} run=${() => download("statement", { ...asked, format: name.toLowerCase() })}>${name}<//>`,
  );
  /** @param {Statement} statement */
  function draw(statement) {
    const adjustments = statement.billing && html`<${Adjustments} ...${statement.billing} currency=${statement.currency} />`;
    if (statement.line_count === 0) return html`<${NoJobs} />${adjustments}`;
    return html`<${Stats} stats=${figures(statement)} />
      <${Card} title="GPU statement by ${statement.by.join(" and ")}" actions=${html`<span class="quiet">Download</span>${downloads}`}>
        <${Lines} statement=${statement} /><${Pager} count=${statement.line_count} limit=${limit} />
      <//>
      ${adjustments}
      <${Trend} statement=${statement} />
      <${Warnings} warnings=${statement.warnings} />`;
  }
  const note =
    statement &&
    html`${windowOf(statement)} ${statement.billing && badge(statement.billing.closed ? "closed" : "open", statement.billing.closed ? "good" : "plain")}`;
  return html`<${Heading} question="Who owes what?" answer=${statement && summary(statement)} note=${note} />
    <div class="toolbar apart"><${Filters} /><${Grouping} by=${by.split(",")} isSpread=${statement?.total.spread} /></div>
    ${when(answer, draw)}`;
}

/** @param {Statement} statement */
function summary({ total, currency }) {
  if (total.jobs === 0) return "No job held a GPU.";
  const held = `${hours(total.gpu_seconds)} GPU-hours`;
  return total.cost === null ? `Jobs held ${held}, which have no price.` : `${money(total.cost, currency)} is charged for ${held}.`;
}

/** @param {Statement} statement */
function figures({ total, currency, billing }) {
  const unpriced = total.cost !== null && total.unpriced_gpu_seconds !== "0";
  const unallocated = total.spread
    ? "with unallocated GPUs"
    : total.unallocated_cost && !param("unallocated") && `${money(total.unallocated_cost)} more is unallocated`;
  return [
    { name: "Charged", value: money(total.cost), unit: currency, href: toJobs(), note: unallocated },
    !!billing?.adjustments.length && {
      name: "Due",
      value: money(billing.due),
      unit: currency,
      href: here({ tab: "periods", ...during({ month: billing.period }) }),
      note: `after ${count(billing.adjustments.length, "adjustment")}`,
    },
    { name: "Held", value: hours(total.gpu_seconds), unit: "GPU-hours", href: toJobs(), note: `by ${count(total.jobs, "job")}` },
    unpriced && {
      name: "Unpriced",
      value: hours(total.unpriced_gpu_seconds),
      unit: "GPU-hours",
      href: here({ tab: "prices" }),
      note: "not in the total",
    },
    total.hardware_cost !== null && {
      name: "Hardware cost",
      value: money(total.hardware_cost),
      unit: currency,
      href: toJobs(),
      note: recovery(total.unrecovered),
    },
    {
      name: "Covered by telemetry",
      value: total.coverage_percent && `${total.coverage_percent}%`,
      href: to("costs", { by: "job", where: filters() }),
      note: "of the held time",
    },
  ];
}

/** @param {string | null} unrecovered */
const recovery = (unrecovered) =>
  unrecovered && (unrecovered.startsWith("-") ? `${money(unrecovered.slice(1))} more was charged` : `${money(unrecovered)} is unrecovered`);

/** @param {{by: string[], isSpread?: boolean}} props */
function Grouping({ by, isSpread }) {
  const way = ["spread", "unallocated"].find((name) => param(name) === "true") ?? "";
  // With no choice made, a month is shown as it is billed.
  const unchosen = way ? "as billed" : isSpread ? "spread, as billed" : "not charged";
  /** @param {string} label @param {number} place */
  function select(label, place) {
    /** @param {string} key */
    const choose = (key) => go(here({ page: "costs", by: [...by.slice(0, place), key, ...by.slice(place + 1)].filter(Boolean).join() }));
    return html`<label class="inline">${label}<select name="by${place}" value=${by[place] ?? ""} onChange=${changed(choose)}>
      ${place > 0 && html`<option value="">nothing</option>`}${[...new Set([...groupings, ...by])].map((key) => html`<option>${key}</option>`)}
    </select></label>`;
  }
  /** @param {string} chosen */
  const charge = (chosen) => go(here({ spread: "", unallocated: "", ...(chosen && { [chosen]: "true" }) }));
  return html`<div class="actions">
    ${select("Group by", 0)}${select("then", 1)}
    ${
      seesAll() &&
      html`<label class="inline">Unallocated GPUs<select name="unallocated" value=${way} onChange=${changed(charge)}>
        <option value="">${unchosen}</option><option value="unallocated">on a line</option><option value="spread">spread</option>
      </select></label>`
    }
  </div>`;
}

/** @param {{statement: Statement}} props */
function Lines({ statement: { by, lines, total, currency } }) {
  /** @type {Line} */
  const sum = { ...total, key: {}, percent: total.gpu_seconds === "0" ? "0.0" : "100.0" };
  const whole = Math.max(...lines.map((line) => Number(line.gpu_seconds)));
  /** @param {Line} line */
  const jobsOf = (line) => (line.job ? toJob(line.job.id, line.job.cluster) : toJobs(line.key));
  /** @type {(name: string, text: (line: Line) => string | null) => import("../parts/table.js").Column<Line>} */
  const figure = (name, text) => [name, (line) => (line.jobs > 0 ? link(jobsOf(line), known(text(line))) : text(line)), "figure"];
  /** @param {Line} line @param {string} key @param {number} place */
  function name(line, key, place) {
    if (line === sum || line.unallocated) return place > 0 ? "" : line === sum ? "Total" : "Unallocated";
    const text = line.key[key] ?? known(null);
    return line.jobs === 0
      ? text
      : link(line.job ? jobsOf(line) : here({ page: "costs", by: "job", unallocated: "", where: narrowed(line.key) }), text);
  }
  /** @type {import("../parts/table.js").Column<Line>[]} */
  const keys = by.map((key, place) => [title(key), (line) => name(line, key, place)]);
  /** @type {import("../parts/table.js").Column<Line>[]} */
  const details = /** @type {const} */ (["name", "account", "user"]).map((key) => [title(key), (line) => line.job?.[key] ?? ""]);
  const ofJobs = by.includes("job");
  return html`${table(
    "Statement",
    lines,
    [
      ...keys,
      ...(ofJobs ? details : [figure("Jobs", (line) => grouped(line.jobs))]),
      figure("GPU-hours", (line) => hours(line.gpu_seconds)),
      figure(`Cost ${currency ?? ""}`, (line) => money(line.cost)),
      currency !== null && total.unpriced_gpu_seconds !== "0" && figure("Unpriced hours", (line) => hours(line.unpriced_gpu_seconds)),
      figure("Share", (line) => `${line.percent}%`),
      ["Held time", (line) => line !== sum && html`<${Stack} parts=${heldParts(line)} whole=${whole} />`, "bar"],
      lines.some((line) => line.split.unallocated) &&
        figure("Unallocated hours", (line) => line.split.unallocated && hours(line.split.unallocated)),
      !!currency &&
        isObserved(total) &&
        figure(`Idle ${currency}`, (line) => (line.jobs === 0 ? "" : isObserved(line) ? money(line.split_cost?.idle) : null)),
      total.energy_kwh !== null && figure("kWh", (line) => (line.jobs === 0 ? "" : line.energy_kwh && rounded(line.energy_kwh, 0))),
      figure("Wait p50", (line) => span(line.wait.median_seconds)),
      figure("p95", (line) => span(line.wait.p95_seconds)),
    ],
    sum,
  )}<${Legend} parts=${heldParts(total).filter((part) => part.size > 0)} />`;
}
