import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { go, here, keyOfRun, param, paramsNamed, runKeys, terms, to, toJob, toRun } from "../lib/route.js";
import { seesAll } from "../lib/session.js";
import { count, grouped, hours, instant, money, percent, ranges, reading, title } from "../lib/spell.js";
import { Legend, meter, Stack } from "../parts/bars.js";
import { badge, Card, changed, Heading, link, Stats, Warnings, when } from "../parts/layout.js";
import { StepHeatMap, zoomKeys } from "../parts/step-map.js";
import { PhaseBreakdown, StepTimes, unitOf } from "../parts/step-phases.js";
import { table } from "../parts/table.js";

/** @type {Record<string, string>} */
const verdictNames = {
  rank: "slow rank",
  node: "slow node",
  stage: "uneven stages",
  data: "data",
  network: "network",
  hang: "hang",
  none: "healthy",
};

/** @param {Verdict} run */
export const isTroubled = ({ verdict }) => verdict !== "none" && verdict !== "unknown";

/** @param {Verdict} run */
export function verdictBadge(run) {
  return badge(
    verdictNames[run.verdict] ?? run.verdict,
    run.verdict === "hang" ? "bad" : isTroubled(run) ? "warn" : run.verdict === "none" ? "good" : "plain",
  );
}

/** When a run ended by its own clock, since its steps may have come much later, or else when it was last heard. @param {Run} run */
export function lastSign({ state, heard, last_line: last }) {
  if (state === "finished") return last ? `at ${instant(last)}` : "at an unknown time";
  return last ? `last line at ${instant(last)}` : `last heard ${instant(heard)}`;
}

/** A slowness that began late would drown in the mean of all steps. @param {Run | null} run @returns {Params} */
function focusOf(run) {
  if (!run || !isTroubled(run) || run.verdict === "hang" || run.attempts > 1) return {};
  return { focus_first_step: run.first_step, focus_last_step: run.ongoing ? null : run.last_step };
}

/** @typedef {{run: string, account: string, cluster: string}} RunKey */

/** @param {RunKey} key its run is "" for none @param {Params} zoom @returns {{report: Answer<Run>, steps: Answer<StepMap>}} */
function useRun({ run: name, ...owner }, zoom) {
  const path = name ? `runs/${encodeURIComponent(name)}` : null;
  /** @type {Answer<Run>} */
  const report = useAnswer(path, { ...owner, ...terms() }, fresh.history);
  const freshness = report.data?.state === "running" ? fresh.history : fresh.never;
  return {
    report,
    steps: useAnswer(name && report.data ? "steps/heatmap" : null, { run: name, ...owner, ...focusOf(report.data), ...zoom }, freshness),
  };
}

/** The address of the run that is shown, with no zoom. @param {Params} params */
const toThisRun = (params) => to("runs", { ...paramsNamed(runKeys), ...params });

/** @param {Run} run */
const ownerOf = ({ account, cluster }) => `account ${account ?? "unknown"}, cluster ${cluster ?? "unknown"}`;

/** @param {{name: string}} props */
function Namesakes({ name }) {
  /** @type {Answer<{runs: Run[]}>} */
  const answer = useAnswer("runs", { ...terms(), run: name }, fresh.history);
  return html`<${Heading} question="Which ${name}?" answer="Several runs have that name." />
    ${when(
      answer,
      ({ runs }) => html`<${Card} title="Runs called ${name}">
        ${table("Runs", runs, [
          ["Run of", (run) => link(toRun(run), ownerOf(run))],
          ["Verdict", verdictBadge],
          ["Why", (run) => run.summary, "prose"],
        ])}
      <//>`,
    )}`;
}

/** @param {{shown: Run | null, compared: Run | null}} props */
function VersusPicker({ shown, compared }) {
  /** @type {Answer<{runs: Run[]}>} */
  const { data } = useAnswer("runs", { limit: 100 }, fresh.never);
  /** @param {Run | null} run */
  const idOf = (run) => (run ? JSON.stringify(keyOfRun(run)) : "");
  const runs = new Map([compared ?? [], data?.runs ?? []].flat().map((run) => [idOf(run), run]));
  /** @param {Run} run */
  const sharesName = (run) => [...runs.values()].filter((other) => other.run === run.run).length > 1;
  const options = [...runs]
    .filter(([id]) => id !== idOf(shown))
    .map(([id, run]) => html`<option value=${id}>${sharesName(run) ? `${run.run} (${ownerOf(run)})` : run.run}</option>`);

  /** @param {string} id */
  function compareWith(id) {
    const run = runs.get(id);
    const key = run && keyOfRun(run);
    go(toThisRun({ versus: key?.run, versus_account: key?.account, versus_cluster: key?.cluster }));
  }
  return html`<select aria-label="Compare with" value=${idOf(compared)} onChange=${changed(compareWith)}>
    <option value="">${param("versus") ? "This run alone" : "Compare with…"}</option>${options}
  </select>`;
}

/** @param {{name: string}} props */
export function RunPage({ name }) {
  const other = param("versus");
  const left = useRun({ run: name, account: param("account"), cluster: param("cluster") }, other ? {} : paramsNamed(zoomKeys));
  const right = useRun({ run: other, account: param("versus_account"), cluster: param("versus_cluster") }, {});
  if (left.report.error?.status === 409) return html`<${Namesakes} name=${name} />`;

  const picker = html`<div class="actions">
    <${VersusPicker} shown=${left.report.data} compared=${right.report.data} />
    <a class="button" href=${to("runs")}>All runs</a>
  </div>`;
  const [a, b] = [left.report.data, right.report.data];
  if (other) {
    return html`<${Heading} question="How does ${name} compare with ${other}?" answer=${a && b && difference(a, b)}>${picker}<//>
      ${when(left.report, (first) => when(right.report, (second) => html`<${SideBySide} runs=${[first, second]} steps=${[left.steps, right.steps]} />`))}`;
  }
  return html`<${Heading} question="Why is ${name} slow or stuck?" answer=${a?.summary} note=${a && html`<${About} run=${a} />`}>${picker}<//>
    ${when(left.report, (run) => html`<${Alone} run=${run} steps=${left.steps} />`)}`;
}

/** @param {{run: Run}} props */
function About({ run }) {
  return html`${verdictBadge(run)} ${title(run.state)}, ${lastSign(run)}
    ${run.job && html` · job ${link(toJob(run.job), run.job)}`}${run.account && ` · account ${run.account}`}`;
}

/** @param {Run} run @returns {import("../parts/layout.js").Stat[]} */
function figures(run) {
  const [lasting, [unit, ms]] = [run.slowdown_while_it_lasted, unitOf(run.step_ms)];
  const href = run.job ? toJob(run.job) : undefined;
  return [
    {
      name: "Slowdown",
      value: reading(run.slowdown, "x", 2),
      note:
        lasting !== null && run.slowdown !== null && lasting - run.slowdown >= 0.01
          ? `and ${reading(lasting, "x", 2)} at the time`
          : "over a run with nothing wrong",
    },
    {
      name: "Lost to it",
      value: isTroubled(run) ? money(run.cost) : "–",
      unit: run.cost && run.currency,
      href,
      note: run.gpu_seconds && `${hours(run.gpu_seconds)} GPU-hours`,
    },
    { name: "Goodput", value: run.goodput && percent(run.goodput.ratio, 1), note: "of its GPU time" },
    {
      name: "Step",
      value: reading(run.step_ms && run.step_ms / ms, "", 1),
      unit,
      note: run.verdict === "hang" ? "before it stopped" : run.tokens_per_second !== null && `${reading(run.tokens_per_second)} tokens/s`,
    },
    { name: "Ranks", value: grouped(run.ranks), href, note: `${count(run.steps, "step")}, ${count(run.attempts, "attempt")}` },
  ];
}

/** @param {{run: Run, steps: Answer<StepMap>}} props */
function Alone({ run, steps }) {
  const map = steps.data;
  const zoomed = zoomKeys.some((key) => key !== "attempt" && param(key));
  const actions = html`${
    map &&
    map.attempts.length > 1 &&
    html`<select aria-label="Attempt" value=${map.attempt} onChange=${changed((attempt) => go(toThisRun({ attempt })))}>
      ${map.attempts.map((attempt, i) => html`<option value=${attempt}>Attempt ${i + 1}</option>`)}
    </select>`
  }${map?.earlier_steps && html`<a class="button" href=${here({ first_step: "", last_step: map.first_step - 1 })}>Earlier steps</a>`}
  ${zoomed && html`<a class="button" href=${toThisRun({ attempt: param("attempt") })}>Zoom out</a>`}`;
  return html`<${Stats} stats=${figures(run)} />
    ${run.stacks.length > 0 && html`<${Stacks} run=${run} />`}
    <${Card} title="Own work by rank and step" note="Step time less waiting, beside the median of the same step. A straggler is a stripe." actions=${actions}>
      ${when(steps, (data) => html`<${StepHeatMap} map=${data} culprits=${run.culprits} zooms />`)}
    <//>
    <div class="columns">
      <div class="rows fill"><${Causes} run=${run} /><${Goodput} run=${run} /></div>
      ${map?.typical && html`<${Card} title="Where a step goes" note="The mean of steps ${map.focus_first_step} to ${map.focus_last_step}"><${PhaseBreakdown} map=${map} /><//>`}
    </div>
    <div class="columns">${map?.typical && html`<${StepTimes} map=${map} />`}<${Communication} run=${run} /></div>
    <${Warnings} warnings=${run.warnings} />`;
}

/** @param {{run: Run}} props */
function Causes({ run }) {
  const nodes = seesAll() ? run.nodes.slice(0, 8) : [];
  return html`<${Card} title="Evidence and next step">
    ${run.next_step && html`<p class="notice plain">${run.next_step}</p>`}
    ${run.evidence.length > 0 && html`<ul>${run.evidence.map((text) => html`<li>${text}</li>`)}</ul>`}
    ${nodes.length > 0 && html`<div class="toolbar">${nodes.map((node) => html`<a class="chip" href=${to("fleet", { node })}>node ${node}</a>`)}</div>`}
    ${run.other_findings.map((finding) => html`<p>${verdictBadge(finding)} ${finding.summary}</p>`)}
    ${run.advice.map(({ message }) => html`<p>${badge("advice")} ${message}</p>`)}
    ${!run.next_step && run.evidence.length + run.advice.length === 0 && html`<p class="quiet">Nothing stands out.</p>`}
  <//>`;
}

/** @param {{run: Run}} props */
function Stacks({ run }) {
  return html`<${Card} title="Where the ranks are" note="Grouped by stack, innermost frame last"><div class="columns">${run.stacks.map(
    ({ ranks, frames, role }) => {
      const label = role === "culprit" ? badge("holds the others up", "bad") : role && badge(role);
      return html`<div class="rows tight"><h3>${ranks.length === 1 ? "Rank" : `${grouped(ranks.length)} ranks:`} ${ranges(ranks)} ${label}</h3><pre>${frames.join("\n")}</pre></div>`;
    },
  )}</div><//>`;
}

const goodputTones = {
  productive: "useful",
  starting: "starting",
  input_stall: "kind-5",
  straggler_wait: "idle",
  network: "kind-7",
  checkpoint: "kind-0",
  evaluation: "kind-6",
  hung: "hung",
  redone: "unavailable",
  unknown: "unknown",
};

/** @param {{run: Run}} props */
function Goodput({ run: { goodput } }) {
  if (!goodput) return html`<${Card} title="Goodput"><p class="quiet">Unknown: the run has finished no step.</p><//>`;
  const seconds = new Map(Object.entries(goodput));
  const parts = Object.entries(goodputTones)
    .map(([name, tone]) => ({
      name: title(name),
      tone,
      size: Number(seconds.get(name)),
      text: percent(seconds.get(name) ?? 0, goodput.total),
    }))
    .filter((part) => part.size > 0);
  return html`<${Card} title="Goodput" note="Of ${hours(goodput.total)} GPU-hours"><${Stack} look="tall" parts=${parts} /><${Legend} parts=${parts} /><//>`;
}

/** @param {{run: Run}} props */
function Communication({ run: { communication: c, verdict } }) {
  if (!c) {
    const why =
      verdict === "hang" ? "None: the run has stopped." : "Unknown: its steps count no collectives. The hook of gputally run does.";
    return html`<${Card} title="Communication"><p class="quiet">${why}</p><//>`;
  }
  const rates = {
    "All-reduce": c.allreduce_ops_per_sec,
    "All-gather": c.allgather_ops_per_sec,
    Broadcast: c.broadcast_ops_per_sec,
    "Point to point": c.p2p_ops_per_sec,
  };
  const degraded = c.efficiency_score !== null && c.efficiency_score < 0.7;
  const stats = [
    { name: "Bandwidth", value: reading(c.comm_bandwidth_mbps), unit: "MB/s" },
    {
      name: "Efficiency",
      value: reading(c.efficiency_score, "", 2),
      note: meter(c.efficiency_score, 1, "Efficiency", degraded ? "idle" : "useful"),
    },
    { name: "Latency", value: reading(c.avg_latency_us / 1000, "", 1), unit: "ms" },
    ...Object.entries(rates).map(([name, rate]) => ({ name, value: reading(rate, "", rate > 0 && rate < 1 ? 2 : 1), unit: "a second" })),
    { name: "Failed", value: grouped(c.failed_ops_count) },
  ];
  return html`<${Card} title="Communication" note="Collectives, lately" actions=${degraded && badge("degraded", "warn")}><${Stats} stats=${stats} /><//>`;
}

/** @param {Run} a @param {Run} b */
function difference(a, b) {
  if (!a.step_ms || !b.step_ms) return "One of them has finished no step.";
  return `A step of ${a.run} takes ${(a.step_ms / b.step_ms).toFixed(2)}x as long as one of ${b.run}.`;
}

/** Both are drawn to the same scales. @param {{runs: Run[], steps: Answer<StepMap>[]}} props */
function SideBySide({ runs, steps }) {
  const [unit, ms] = unitOf(runs[0].step_ms);
  const maps = steps.flatMap(({ data }) => data ?? []);
  /** @type {[string, (run: Run) => Children][]} */
  const facts = [
    ["Verdict", (run) => html`${verdictBadge(run)} ${run.summary}`],
    ["Step", (run) => reading(run.step_ms && run.step_ms / ms, ` ${unit}`, 1)],
    ["Slowdown", (run) => reading(run.slowdown, "x", 2)],
    ["Ranks", (run) => grouped(run.ranks)],
    ["Tokens a second", (run) => reading(run.tokens_per_second)],
  ];
  /** @type {import("../parts/table.js").Column<(typeof facts)[0]>[]} */
  const columns = runs.map((run) => [run.run, ([, value]) => value(run), "prose half"]);
  /** @param {(run: Run, steps: Answer<StepMap>) => Children} draw */
  const pair = (draw) => html`<div class="columns">${runs.map((run, i) => draw(run, steps[i]))}</div>`;
  return html`<${Card} title="Side by side">${table("Side by side", facts, [["Run", ([name]) => name], ...columns])}<//>
    ${pair(
      (run, answer) => html`<${Card} title="Own work of ${run.run}">
        ${when(answer, (map) => html`<${StepHeatMap} map=${map} beside=${maps} culprits=${run.culprits} />${map.typical && html`<${PhaseBreakdown} map=${map} beside=${maps} />`}`)}
      <//>`,
    )}
    ${pair((run) => html`<${Goodput} run=${run} />`)}
    ${pair((run) => html`<${Communication} run=${run} />`)}`;
}
