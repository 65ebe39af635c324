// The commands that send to this server.

import { token } from "../lib/api.js";
import { session } from "../lib/session.js";

/** The token itself stays out, since screens get shared. @param {string} [tokenFile] */
export function serverFlags(tokenFile = "admin.token") {
  const address = new URL(".", document.baseURI).href.slice(0, -1);
  const quoted = /^[\w:/.-]+$/.test(address) ? address : `'${address.replaceAll("'", "%27")}'`;
  return `--server ${quoted}${needsTokens() ? ` --token-file ${tokenFile}` : ""}`;
}

export const needsTokens = () => Boolean(token() || session.user);

export function commands() {
  return {
    agent: `gputally agent ${serverFlags("agent.token")}`,
    slurm: `gputally follow slurm ${serverFlags("follower.token")}${needsTokens() ? " --cluster prod" : ""} --history 60d`,
    kubernetes: `gputally follow kubernetes ${serverFlags("follower.token")} --cluster prod`,
    prometheus: `gputally import ${serverFlags()} --prometheus http://prometheus:9090 --month last`,
    run: `gputally run ${serverFlags("steps.token")} -- torchrun --nproc-per-node 4 train.py`,
  };
}

/** The commands that make the tokens of those above, each with the least role that will do. */
export function tokenCommands() {
  /** @param {string} name @param {string} rights @param {string} file */
  const create = (name, rights, file) => `(umask 077; gputally token create ${name} ${rights} ${serverFlags()} > ${file})`;
  return {
    agent: create("node01", "--role agent --node node01", "agent.token"),
    follower: create("prod", "--role ingest --cluster prod", "follower.token"),
    run: create("training", "--role steps", "steps.token"),
  };
}
