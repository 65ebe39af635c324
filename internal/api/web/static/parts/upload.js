// Takes files that are dropped or chosen, and says what became of each.

import { call, messageOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { go, pageName, param, to } from "../lib/route.js";
import { update } from "../lib/session.js";
import { grouped } from "../lib/spell.js";
import { propose } from "./price-editor.js";

const maxShownProblems = 10;

/** @type {{text: string, problems: string[], failed?: boolean}[]} latest first */
const uploads = [];

export const hasUploads = () => uploads.length > 0;

/** @type {Record<string, string>} how to read the files, as the reader has set it */
const options = {};

/** @param {FileList | null | undefined} files */
async function send(files) {
  const chosen = [...(files ?? [])];
  // Naming the page keeps it in view once the server is no longer empty.
  if (chosen.length > 0 && (pageName() !== "setup" || !param("page"))) go(to("setup"));
  for (const file of chosen) {
    const upload = { text: `${file.name}: reading…`, problems: [] };
    uploads.unshift(upload);
    update();
    try {
      const response = await call("import", { ...options, name: file.name, propose_prices: "true" }, { method: "POST", body: file });
      /** @type {Imported} */
      const imported = await response.json();
      Object.assign(upload, outcomeOf(file.name, imported));
      if (imported.proposed_prices) {
        upload.text = `${file.name}: a price book, which waits for its preview under Costs, Prices`;
        propose({ name: file.name, file: file.name, yaml: imported.proposed_prices });
        // With other files, the reader stays to see what became of those.
        if (chosen.length === 1) go(to("costs", { tab: "prices" }));
      }
      announce("resync");
    } catch (error) {
      const message = messageOf(error);
      Object.assign(upload, { text: message.startsWith(file.name) ? message : `${file.name}: ${message}`, failed: true });
    }
    update();
  }
}

/** @param {string} name @param {Imported} imported */
function outcomeOf(name, { kind, records, added, already_known: known, samples_stored: samples, problems, problem_count: unreadable }) {
  const stored = samples > 0 ? `${grouped(samples)} samples stored` : `${grouped(added)} new, ${grouped(known)} known already`;
  const shown = problems.slice(0, maxShownProblems).map(({ line, message }) => `Line ${line}: ${message}`);
  if (unreadable > shown.length) shown.push(`and ${grouped(unreadable - shown.length)} more that could not be read`);
  return { text: `${name}: ${kind}, ${kind === "price-book" ? "now in force" : `${grouped(records)} read, ${stored}`}`, problems: shown };
}

/** Lets files be dropped on any page. */
export function acceptDrops() {
  for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      if (name === "drop") void send(event.dataTransfer.files);
    });
  }
}

const textOptions = [
  ["tz", "Its zone", "the server's"],
  ["cluster", "Cluster", ""],
  ["node", "Node, for a kernel log", "gpu01"],
  ["columns", "Columns, if no header", "JobID,Account,…"],
  ["map", "Map", "gpus=cards,start=began"],
  ["origin", "Origin of offsets", "1970-01-01"],
  ["dates", "Dates", "dmy, mdy or serial"],
  ["decimal", "Decimal mark", "point or comma"],
];

export function Upload() {
  /** @param {Event & {currentTarget: HTMLInputElement}} event */
  function choose({ currentTarget: input }) {
    void send(input.files);
    input.value = ""; // so that the same file can be chosen again
  }
  /** @param {Event & {currentTarget: HTMLInputElement}} event */
  const set = ({ currentTarget: { name, value } }) => Object.assign(options, { [name]: value.trim() });
  return html`<label class="drop">
      <b>Drop files anywhere, or choose them</b>
      <span class="quiet">Output of sacct, kubectl, nvidia-smi or dcgm-exporter, a CSV of jobs, a node list, a price book or a step file. Nothing counts twice.</span>
      <input class="hidden" type="file" multiple onChange=${choose} />
    </label>
    <ul class="uploads" aria-live="polite">${uploads.map(
      ({ text, problems, failed }) =>
        html`<li class=${failed && "failed"}>${text}<ul class="failed">${problems.map((p) => html`<li>${p}</li>`)}</ul></li>`,
    )}</ul>
    <details>
      <summary>If a file needs explaining</summary>
      <div class="fields">${textOptions.map(
        ([name, label, hint]) =>
          html`<label>${label}<input name=${name} placeholder=${hint} defaultValue=${options[name]} onInput=${set} /></label>`,
      )}</div>
    </details>`;
}
