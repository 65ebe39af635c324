import { useState } from "preact/hooks";
import { useAnswer } from "../lib/answer.js";
import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { mayWrite } from "../lib/session.js";
import { grouped, instant } from "../lib/spell.js";
import { badge, Card, Form, when } from "./layout.js";
import { Pager, page, table } from "./table.js";

const limit = 10;

/** The files that records came from. */
export function Imports() {
  /** @type {Answer<server_ImportList>} */
  const answer = useAnswer("imports", page(limit, "imports"));
  const [chosen, choose] = useState(/** @type {server_Import | null} */ (null));
  if (answer.data?.import_count === 0) return null;
  /** @param {server_Import} file */
  function state(file) {
    const { withdrawn } = file;
    if (withdrawn)
      return html`${badge("withdrawn")}<div class="quiet">by ${withdrawn.by}${withdrawn.reason && `: ${withdrawn.reason}`}</div>`;
    if (!mayWrite()) return badge("counts", "good");
    return html`<button type="button" class="small" aria-label="Withdraw import ${file.id}" onClick=${() => choose(file)}>Withdraw…</button>`;
  }
  /** @param {server_Import} file */
  const records = ({ records, unreadable }) =>
    html`${grouped(records)}${unreadable > 0 && html`<div class="failed">${grouped(unreadable)} unreadable</div>`}`;
  /** @param {server_ImportList} list */
  const draw = ({ imports, import_count: all }) =>
    html`${table("Imports", imports, [
      ["File", ({ file, kind }) => html`${file}<div class="quiet">${kind}</div>`, "wraps"],
      ["Received", ({ received, by }) => html`${instant(received)}<div class="quiet">by ${by}</div>`, "minor"],
      ["Covers", ({ from, to }) => (from && to ? `${instant(from).slice(0, 10)} to ${instant(to).slice(0, 10)}` : "–"), "minor"],
      ["Read in", ({ zone }) => zone || "–", "minor"],
      ["Records", records, "figure"],
      ["State", state, "wraps"],
    ])}<${Pager} count=${all} limit=${limit} name="imports" />`;
  return html`<${Card} title="Imported files" note="Latest first. Samples and steps are not listed.">
    ${when(answer, draw)}
    ${chosen && html`<${Withdrawal} key=${chosen.id} file=${chosen} done=${() => choose(null)} />`}
  <//>`;
}

/** @param {{file: server_Import, done: () => void}} props */
function Withdrawal({ file, done }) {
  /** @param {Record<string, string>} fields */
  async function withdraw({ reason }) {
    await call(`imports/${file.id}/withdraw`, {}, posting({ reason }));
    done();
    announce("resync");
  }
  return html`<p class="notice warn">The records of <b>${file.file}</b> will no longer count. What that changes in a closed month becomes an adjustment.</p>
    <${Form} send=${withdraw}>
      <input class="grow" name="reason" aria-label="Reason" placeholder="Why it is withdrawn" maxlength="1000" required autocomplete="off" />
      <button type="button" onClick=${done}>Keep it</button>
      <button class="primary">Withdraw it</button>
    <//>`;
}
