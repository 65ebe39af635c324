// The Set-up page: which data is coming in, and how to send more.

import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { ago, count, grouped, reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { secondsBetween } from "../lib/numbers.js";
import { param, to, toJobs, toNode } from "../lib/route.js";
import { isEmpty, mayWrite, session } from "../lib/session.js";
import { commands, needsTokens, tokenCommands } from "../parts/commands.js";
import { Command } from "../parts/forms.js";
import { Imports } from "../parts/imports.js";
import { badge, Card, Heading, link, showAnswer } from "../parts/layout.js";
import { Pager, pageParams, table } from "../parts/table.js";
import { hasUploads, Upload } from "../parts/upload.js";

const agentsPerPage = 8;

export function SetupPage() {
  /** @type {Answer<Sources>} */
  const answer = useAnswer("sources", pageParams(agentsPerPage), { ...fresh.readings, least: 5000 });
  /** @type {Answer<{clusters: Cluster[]}>} */
  const followed = useAnswer("clusters");
  const sources = answer.data;
  const clusters = followed.data?.clusters ?? [];
  // The order of the cards is decided once, so that nothing jumps when the first data arrives.
  const [healthComesLast] = useState(() => isEmpty() || hasUploads());
  const health = showAnswer(
    answer,
    (data) => html`<${SourceHealth} sources=${data} clusters=${clusters} /><${Agents} sources=${data} />`,
  );
  return html`
    <${Heading} question="Is the data coming in?" answer=${sources && summary(sources, clusters)}
      note=${sources && `gputally ${sources.version}`}>
      ${!isEmpty() && html`<a class="button primary" href=${to("overview")}>See the overview</a>`}
    <//>
    ${!healthComesLast && health}
    <div class="columns"><${FileCard} /><${LiveCard} /></div>
    <${Imports} />
    ${healthComesLast && health}`;
}

/**
 * @param {Sources} sources
 * @param {Cluster[]} clusters
 */
function summary(sources, clusters) {
  if (isEmpty() && clusters.length === 0) return "No data yet. Drop a file, or run one of these commands.";

  const failing = clusters.filter((cluster) => cluster.stale || cluster.error);
  const troubled = sources.troubled_agents + failing.length;
  if (troubled === 1 && failing.length === 1) return `Cluster ${failing[0].name} needs a look.`;
  if (troubled === 1 && !param("offset")) {
    // Troubled agents are listed first.
    const [agent] = sources.agents;
    return `The agent on ${agent.node} is ${agent.health}.`;
  }
  if (troubled > 0) return `${count(troubled, "source")} ${troubled === 1 ? "needs" : "need"} a look.`;
  if (sources.agent_count + clusters.length > 0) return "Every agent and cluster is up to date.";
  return "There are records, but no agent or cluster is followed live.";
}

/** Returns why the user cannot upload files, or null. */
function uploadRefusal() {
  if (session.simulated) return "A demo takes no real data. Start gputally serve without --demo to add yours.";
  if (!mayWrite()) return "Your token may only read. Sign in with one that may write to add files.";
  return null;
}

/**
 * Shows commands under a heading, and skips those that are undefined.
 * @param {string} heading
 * @param {(string | undefined)[]} lines
 */
function commandGroup(heading, lines) {
  return html`<div class="rows tight">
    <h3>${heading}</h3>
    ${lines.map((line) => line && html`<${Command} text=${line} />`)}
  </div>`;
}

function FileCard() {
  const refusal = uploadRefusal();
  return html`<${Card} title="Start from a file" note="Last month's statement needs nothing installed on the cluster.">
    <div class="rows tight">
      <${Command} text="sacct -a -X -D -P -S now-60days -o ALL > jobs.txt" />
      <${Command} text="kubectl get pods,nodes -A -o json > pods.json" />
    </div>
    ${refusal && html`<p class="notice plain">${refusal}</p>`}
    ${(!refusal || hasUploads()) && html`<${Upload} />`}
    ${commandGroup("Or history from Prometheus", [commands().prometheus])}
  <//>`;
}

function LiveCard() {
  const { agent, slurm, kubernetes, run } = commands();
  const tokens = needsTokens() ? tokenCommands() : null;
  const note = tokens && "Each gets a token of its own, which an admin makes.";
  const isLoopback = /^(localhost|127\.|\[::1])/.test(location.hostname);
  const loopbackNote = html`<p class="quiet">
    This address works on this machine only.${" "}
    For other machines, serve with <code>--listen 0.0.0.0:8231 --token-file FILE</code>.
  </p>`;
  return html`<${Card} title="Join something live" note=${note}>
    ${commandGroup("A node", [tokens?.agent, agent])}
    ${commandGroup("A Slurm or Kubernetes cluster", [tokens?.follower, slurm, kubernetes])}
    ${commandGroup("A training run", [tokens?.run, run])}
    ${isLoopback && loopbackNote}
  <//>`;
}

/** @typedef {{name: string, state: Children, has: Children, latest?: string | null}} SourceRow */

/** GPU readings count as stale once the latest is this old. */
const staleAfterSeconds = 15 * 60;

/** @param {Cluster} cluster */
function clusterBadge({ stale, error }) {
  if (stale) return badge("stale", "bad");
  if (error) return badge("failing", "warn");
  return badge("live", "good");
}

/** @param {Sources} sources */
function readingsBadge({ latest_gpu_reading: latest, time }) {
  if (!latest) return badge("none yet");
  return secondsBetween(latest, time) < staleAfterSeconds ? badge("live", "good") : badge("stale", "bad");
}

/** @param {boolean} isLoaded */
const loadedBadge = (isLoaded) => (isLoaded ? badge("loaded", "good") : badge("none yet"));

/**
 * @param {Cluster} cluster
 * @returns {SourceRow}
 */
const clusterRow = (cluster) => ({
  name: `Cluster ${cluster.name}`,
  state: clusterBadge(cluster),
  has: [cluster.scheduler, cluster.error, ...cluster.warnings].filter(Boolean).join(". "),
  latest: cluster.seen,
});

/**
 * @param {Sources} sources
 * @returns {SourceRow[]}
 */
function dataRows(sources) {
  const { attempts, nodes, gpus, runs, has_prices: hasPrices, sample_tables: tables } = sources;
  return [
    {
      name: "Jobs",
      state: loadedBadge(attempts > 0),
      has: attempts ? link(toJobs(), count(attempts, "attempt")) : "Needed to say who held the GPUs.",
      latest: sources.latest_hold,
    },
    {
      name: "Nodes",
      state: loadedBadge(nodes > 0),
      has: nodes ? link(to("fleet"), count(nodes, "node")) : "Needed for capacity, and so for unallocated time.",
    },
    {
      name: "Prices",
      state: loadedBadge(hasPrices),
      has: hasPrices
        ? link(to("costs", { tab: "prices" }), "A price book")
        : "Drop a price book, or serve with --rate 2.50.",
    },
    {
      name: "GPU readings",
      state: readingsBadge(sources),
      has: gpus ? link(to("fleet"), count(gpus, "GPU")) : "Needed to tell active from idle.",
      latest: sources.latest_gpu_reading,
    },
    {
      name: "Training runs",
      state: loadedBadge(runs > 0),
      has: runs ? link(to("runs"), count(runs, "run")) : "Needed to find stragglers and hangs.",
      latest: sources.latest_run_line,
    },
    {
      name: "Samples and logs",
      state: loadedBadge(tables > 0),
      has: sources.has_sample_store ? link(to("explore"), count(tables, "table")) : "This build has no sample store.",
    },
  ];
}

/** @param {{sources: Sources, clusters: Cluster[]}} props */
function SourceHealth({ sources, clusters }) {
  const rows = [...clusters.map(clusterRow), ...dataRows(sources)];
  return html`<${Card} title="Sources">
    ${table("Sources", rows, [
      ["Source", (row) => row.name],
      ["State", (row) => row.state],
      ["Has", (row) => row.has, "prose"],
      ["Latest", (row) => (row.latest ? ago(row.latest, sources.time) : "–"), "figure"],
    ])}
  <//>`;
}

/** @type {Record<string, string>} */
const remedies = {
  silent: "Check that gputally agent runs there, and can reach this server.",
  failing: "Run gputally doctor there.",
  dropping: "Its spool was full while the server was away.",
  skewed: "Set the node's clock.",
};

/** @type {Record<string, "good" | "bad">} */
const healthTones = { healthy: "good", silent: "bad" };

/** @param {{sources: Sources}} props */
function Agents({ sources: { agents, agent_count: total, time } }) {
  if (total === 0) return null;
  return html`<${Card} title="Agents" note="Those that need a look come first.">
    ${table("Agents", agents, [
      ["Node", ({ node }) => link(toNode(node), node)],
      ["State", ({ health }) => badge(health, healthTones[health] ?? "warn")],
      ["What to do", ({ health, trouble }) => [trouble, remedies[health]].filter(Boolean).join(". "), "prose"],
      ["Clock ahead", (agent) => reading(agent.clock_skew_seconds, " s"), "figure"],
      ["Rows dropped", (agent) => grouped(agent.dropped_rows), "figure"],
      ["Seen", (agent) => ago(agent.seen, time), "figure"],
    ])}
    <${Pager} count=${total} limit=${agentsPerPage} />
  <//>`;
}
