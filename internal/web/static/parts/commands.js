// The commands that send to this server.

import { token } from "../lib/api.js";

/** The token itself stays out, since screens get shared. */
export function serverFlags() {
  const address = new URL(".", document.baseURI).href.slice(0, -1);
  const quoted = /^[\w:/.-]+$/.test(address) ? address : `'${address.replaceAll("'", "%27")}'`;
  return `--server ${quoted}${token() ? " --token-file gputally.token" : ""}`;
}

export function commands() {
  const server = serverFlags();
  return {
    agent: `gputally agent ${server}`,
    slurm: `gputally follow slurm ${server} --history 60d`,
    kubernetes: `gputally follow kubernetes ${server} --cluster prod`,
    prometheus: `gputally import ${server} --prometheus http://prometheus:9090 --month last`,
    run: `gputally run ${server} -- torchrun --nproc-per-node 4 train.py`,
  };
}
