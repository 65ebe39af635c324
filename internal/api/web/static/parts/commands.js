// The shell commands that send data to this server, as the dashboard offers them for copying.

import { token } from "../lib/api.js";
import { session } from "../lib/session.js";

/**
 * Returns the flags that reach this server. They name a token file and never the token, because screens get shared.
 * @param {string} [tokenFile]
 */
function serverFlags(tokenFile = "admin.token") {
  const address = new URL(".", document.baseURI).href.slice(0, -1);
  const isShellSafe = /^[\w:/.-]+$/.test(address);
  const quoted = isShellSafe ? address : `'${address.replaceAll("'", "%27")}'`;
  const tokenFlag = needsTokens() ? ` --token-file ${tokenFile}` : "";
  return `--server ${quoted}${tokenFlag}`;
}

export const needsTokens = () => Boolean(token() || session.user);

export function commands() {
  const clusterFlag = needsTokens() ? " --cluster prod" : "";
  return {
    agent: `gputally agent ${serverFlags("agent.token")}`,
    slurm: `gputally follow slurm ${serverFlags("follower.token")}${clusterFlag} --history 60d`,
    kubernetes: `gputally follow kubernetes ${serverFlags("follower.token")} --cluster prod`,
    prometheus: `gputally import ${serverFlags()} --prometheus http://prometheus:9090 --month last`,
    run: `gputally run ${serverFlags("steps.token")} -- torchrun --nproc-per-node 4 train.py`,
  };
}

/** Returns the commands that create the tokens for those above, each with the narrowest role that works. */
export function tokenCommands() {
  /**
   * @param {string} name
   * @param {string} rights
   * @param {string} file
   */
  const create = (name, rights, file) =>
    `(umask 077; gputally token create ${name} ${rights} ${serverFlags()} > ${file})`;
  return {
    agent: create("node01", "--role agent --node node01", "agent.token"),
    follower: create("prod", "--role ingest --cluster prod", "follower.token"),
    run: create("training", "--role steps", "steps.token"),
  };
}
