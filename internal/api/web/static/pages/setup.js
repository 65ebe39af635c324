import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { param, to, toJobs } from "../lib/route.js";
import { isEmpty, mayWrite, session } from "../lib/session.js";
import { ago, count, grouped, reading } from "../lib/spell.js";
import { commands, needsTokens, tokenCommands } from "../parts/commands.js";
import { Imports } from "../parts/imports.js";
import { badge, Card, Command, Heading, link, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";
import { hasUploads, Upload } from "../parts/upload.js";

const agentsPerPage = 8;

export function SetupPage() {
  /** @type {Answer<Sources>} */
  const answer = useAnswer("sources", page(agentsPerPage), { ...fresh.readings, least: 5000 });
  /** @type {Answer<{clusters: Cluster[]}>} */
  const followed = useAnswer("clusters");
  const clusters = followed.data?.clusters ?? [];
  // The order stays as the first data arrives, so that nothing jumps under the reader.
  const [joiningFirst] = useState(() => isEmpty() || hasUploads());
  const health = when(answer, (sources) => html`<${Health} sources=${sources} clusters=${clusters} /><${Agents} sources=${sources} />`);
  return html`<${Heading} question="Is the data coming in?" answer=${answer.data && summary(answer.data, clusters)} note=${answer.data && `gputally ${answer.data.version}`}>
      ${!isEmpty() && html`<a class="button primary" href=${to("overview")}>See the overview</a>`}
    <//>
    ${!joiningFirst && health}
    <div class="columns"><${Files} /><${Join} /></div>
    <${Imports} />
    ${joiningFirst && health}`;
}

/** @param {Sources} sources @param {Cluster[]} clusters */
function summary(sources, clusters) {
  const failing = clusters.filter((cluster) => cluster.stale || cluster.error);
  const troubled = sources.troubled_agents + failing.length;
  if (isEmpty() && clusters.length === 0) return "No data yet. Drop a file, or run one of these commands.";
  if (troubled === 1 && failing.length === 1) return `Cluster ${failing[0].name} needs a look.`;
  if (troubled === 1 && !param("offset")) return `The agent on ${sources.agents[0].node} is ${sources.agents[0].health}.`;
  if (troubled > 0) return `${count(troubled, "source")} ${troubled === 1 ? "needs" : "need"} a look.`;
  return sources.agent_count + clusters.length > 0
    ? "Every agent and cluster is up to date."
    : "There are records, but no agent or cluster is followed live.";
}

function Files() {
  const refusal = session.simulated
    ? "A demo takes no real data. Start gputally serve without --demo to add yours."
    : !mayWrite() && "Your token may only read. Sign in with one that may write to add files.";
  return html`<${Card} title="Start from a file" note="Last month's statement needs nothing installed on the cluster.">
    <div class="rows tight">
      <${Command} text="sacct -a -X -D -P -S now-60days -o ALL > jobs.txt" />
      <${Command} text="kubectl get pods,nodes -A -o json > pods.json" />
    </div>
    ${refusal && html`<p class="notice plain">${refusal}</p>`}
    ${(!refusal || hasUploads()) && html`<${Upload} />`}
    <div class="rows tight"><h3>Or history from Prometheus</h3><${Command} text=${commands().prometheus} /></div>
  <//>`;
}

function Join() {
  const text = commands();
  const tokens = needsTokens() ? tokenCommands() : null;
  const steps = [
    ["A node", tokens?.agent, text.agent],
    ["A Slurm or Kubernetes cluster", tokens?.follower, text.slurm, text.kubernetes],
    ["A training run", tokens?.run, text.run],
  ].map((lines) => lines.filter(Boolean));
  const local = /^(localhost|127\.|\[::1])/.test(location.hostname);
  return html`<${Card} title="Join something live" note=${tokens && "Each gets a token of its own, which an admin makes."}>
    ${steps.map(([name, ...lines]) => html`<div class="rows tight"><h3>${name}</h3>${lines.map((line) => html`<${Command} text=${line} />`)}</div>`)}
    ${local && html`<p class="quiet">This address works on this machine only. For other machines, serve with <code>--listen 0.0.0.0:8231 --token-file FILE</code>.</p>`}
  <//>`;
}

/** Readings speak for 15 minutes at most. */
const freshFor = 15 * 60_000;

/** @param {{sources: Sources, clusters: Cluster[]}} props */
function Health({ sources: s, clusters }) {
  const none = badge("none yet");
  /** @param {number} n */
  const loaded = (n) => (n > 0 ? badge("loaded", "good") : none);
  const readings =
    s.latest_gpu_reading &&
    (Date.parse(s.time) - Date.parse(s.latest_gpu_reading) < freshFor ? badge("live", "good") : badge("stale", "bad"));
  const rows = [
    ...clusters.map((c) => ({
      name: `Cluster ${c.name}`,
      state: c.stale ? badge("stale", "bad") : c.error ? badge("failing", "warn") : badge("live", "good"),
      has: [c.scheduler, c.error, ...c.warnings].filter(Boolean).join(". "),
      latest: c.seen,
    })),
    {
      name: "Jobs",
      state: loaded(s.attempts),
      has: s.attempts ? link(toJobs(), count(s.attempts, "attempt")) : "Needed to say who held the GPUs.",
      latest: s.latest_hold,
    },
    {
      name: "Nodes",
      state: loaded(s.nodes),
      has: s.nodes ? link(to("fleet"), count(s.nodes, "node")) : "Needed for capacity, and so for unallocated time.",
    },
    {
      name: "Prices",
      state: loaded(Number(s.has_prices)),
      has: s.has_prices ? link(to("costs", { tab: "prices" }), "A price book") : "Drop a price book, or serve with --rate 2.50.",
    },
    {
      name: "GPU readings",
      state: readings || none,
      has: s.gpus ? link(to("fleet"), count(s.gpus, "GPU")) : "Needed to tell active from idle.",
      latest: s.latest_gpu_reading,
    },
    {
      name: "Training runs",
      state: loaded(s.runs),
      has: s.runs ? link(to("runs"), count(s.runs, "run")) : "Needed to find stragglers and hangs.",
      latest: s.latest_run_line,
    },
    {
      name: "Samples and logs",
      state: loaded(s.sample_tables),
      has: s.has_sample_store ? link(to("explore"), count(s.sample_tables, "table")) : "This build has no sample store.",
    },
  ];
  return html`<${Card} title="Sources">${table("Sources", rows, [
    ["Source", (row) => row.name],
    ["State", (row) => row.state],
    ["Has", (row) => row.has, "prose"],
    ["Latest", (row) => (row.latest ? ago(row.latest, s.time) : "–"), "figure"],
  ])}<//>`;
}

/** @type {Record<string, string>} */
const remedies = {
  silent: "Check that gputally agent runs there, and can reach this server.",
  failing: "Run gputally doctor there.",
  dropping: "Its spool was full while the server was away.",
  skewed: "Set the node's clock.",
};

/** @param {{sources: Sources}} props */
function Agents({ sources: { agents, agent_count: all, time } }) {
  return (
    all > 0 &&
    html`<${Card} title="Agents" note="Those that need a look come first.">
      ${table("Agents", agents, [
        ["Node", ({ node }) => link(to("fleet", { node }), node)],
        ["State", ({ health }) => badge(health, health === "healthy" ? "good" : health === "silent" ? "bad" : "warn")],
        ["What to do", ({ health, trouble }) => [trouble, remedies[health]].filter(Boolean).join(". "), "prose"],
        ["Clock ahead", (agent) => reading(agent.clock_skew_seconds, " s"), "figure"],
        ["Rows dropped", (agent) => grouped(agent.dropped_rows), "figure"],
        ["Seen", (agent) => ago(agent.seen, time), "figure"],
      ])}
      <${Pager} count=${all} limit=${agentsPerPage} />
    <//>`
  );
}
