import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { filters, narrowed, selection, to, toJobs } from "../lib/route.js";
import { seesAll } from "../lib/session.js";
import { count, hours, money, percent, rounded, windowOf } from "../lib/spell.js";
import { Stack } from "../parts/bars.js";
import { Chips } from "../parts/filters.js";
import { FindingLinks, lossOf } from "../parts/finding-list.js";
import { Card, Empty, Heading, link, Stats, Warnings, when } from "../parts/layout.js";
import { heldParts, isObserved } from "../parts/split.js";
import { table } from "../parts/table.js";
import { Trend } from "../parts/trend.js";
import { Waterfall } from "../parts/waterfall.js";
import { NoJobs } from "./jobs.js";

export function OverviewPage() {
  const asked = { ...selection(), spread: "" };
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...asked, by: "account", limit: 6 });
  /** @type {Answer<FindingPage>} */
  const findings = useAnswer("findings", { ...asked, limit: 5 });
  const [statement, found] = [answer.data, findings.data];
  /** @param {Statement} statement */
  function draw(statement) {
    if (statement.total.jobs === 0 && !Number(statement.total.split.capacity)) return html`<${NoJobs} />`;
    const all = html`<a class="button" href=${to("findings", { where: filters() })}>All findings</a>`;
    return html`<${Stats} stats=${figures(statement, found)} />
      <div class="columns wide-first">
        <${Card} title="From ${statement.total.split.capacity === null ? "held time" : "capacity"} to active time" note="Every GPU-second is in one step. Choose a step for what is behind it.">
          <${Waterfall} statement=${statement} /><${Gaps} total=${statement.total} />
        <//>
        <${Card} title="Most expensive findings" note="Each has an owner, evidence and a next step." actions=${all}>
          ${when(findings, (list) => (list.findings.length > 0 ? html`<${FindingLinks} found=${list} />` : html`<${Empty} title="No lost time was found" />`))}
        <//>
        <${Trend} statement=${statement} />
        <${Accounts} statement=${statement} />
      </div>
      <${Warnings} warnings=${statement.warnings} />`;
  }
  return html`<${Heading} question="Where did the GPU money go?" answer=${statement && summary(statement, found)} note=${statement && windowOf(statement)}>
      <div class="actions"><${Chips} /></div>
    <//>
    ${when(answer, draw)}`;
}

/** @param {Statement} statement @param {FindingPage | null} found */
function summary({ total, currency }, found) {
  if (total.jobs === 0) return "No job held a GPU.";
  const spent = total.cost === null ? `Jobs held ${hours(total.gpu_seconds)} GPU-hours` : `Jobs cost ${money(total.cost, currency)}`;
  return found && Number(found.total.gpu_seconds) > 0 ? `${spent}, and ${lossOf(found.total, currency)} of that was lost.` : `${spent}.`;
}

/** @param {Statement} statement @param {FindingPage | null} found */
function figures({ total, currency }, found) {
  const { split } = total;
  const unpriced =
    total.cost !== null && total.unpriced_gpu_seconds !== "0" && `and ${hours(total.unpriced_gpu_seconds)} GPU-hours unpriced`;
  const [costs, findings] = [to("costs", { where: filters() }), to("findings", { where: filters() })];
  return [
    { name: "Charged", value: money(total.cost), unit: currency, href: costs, note: unpriced || count(total.jobs, "job") },
    {
      name: "Active",
      value: isObserved(total) ? percent(split.active, total.gpu_seconds) : null,
      href: toJobs(),
      note: "of the held time, however lightly used",
    },
    {
      name: "Lost",
      value: found ? money(found.total.cost) : "…",
      unit: currency,
      href: findings,
      note: found && `in ${count(found.finding_count, "finding")}`,
    },
    seesAll() && {
      name: "Unallocated",
      value: split.unallocated && percent(split.unallocated, split.capacity ?? 0),
      href: to("costs", { by: "pool" }),
      note: total.unallocated_cost
        ? `worth ${money(total.unallocated_cost, currency)}${total.spread ? ", spread over the jobs" : ""}`
        : "of capacity",
    },
    { name: "Energy", value: total.energy_kwh && rounded(total.energy_kwh, 0), unit: "kWh", href: costs, note: "drawn by held GPUs" },
  ];
}

/** Says what would complete the picture. @param {{total: Total}} props */
function Gaps({ total }) {
  const gaps = [
    total.split.capacity === null && filters().length === 0 && "Capacity is unknown without a node list.",
    !isObserved(total) && "What held GPUs did is unknown without an agent or dcgm-exporter's metrics.",
    total.cost === null && "There is no money without prices.",
  ].filter(Boolean);
  return (
    seesAll() &&
    gaps.length > 0 &&
    html`<p class="notice plain">${gaps.join(" ")} ${link(to("setup"), "Set-up")} says how to add what is missing.</p>`
  );
}

/** @param {{statement: Statement}} props */
function Accounts({ statement: { lines, line_count: all, currency } }) {
  const whole = Math.max(...lines.map((line) => Number(line.gpu_seconds)));
  return html`<${Card} title="By account" note=${all > lines.length ? `The largest ${lines.length} of ${all}` : "Choose one for its own overview."}
    actions=${html`<a class="button" href=${to("costs", { where: filters() })}>Statement</a>`}>
    ${table("By account", lines, [
      ["Account", ({ key }) => link(to("overview", { where: narrowed(key) }), key.account ?? "(none)")],
      ["Held time", (line) => html`<${Stack} parts=${heldParts(line)} whole=${whole} />`, "bar half"],
      [currency ?? "GPU-hours", (line) => link(toJobs(line.key), currency ? money(line.cost) : hours(line.gpu_seconds)), "figure"],
    ])}
  <//>`;
}
