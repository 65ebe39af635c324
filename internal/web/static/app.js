// Keeps the page in step with its URL, which holds all its state.

import { call, changed, getStatement, NeedsToken, setToken } from "./api.js";
import { byId, element } from "./dom.js";
import { watchProbes } from "./probes.js";
import { drawStatement } from "./statement.js";
import { acceptFiles } from "./upload.js";

const pageSize = "100";
const maxDailyChart = 93 * 86_400_000;

const controls = byId("controls", HTMLFormElement);
const signIn = byId("sign-in", HTMLFormElement);
const output = byId("statement", HTMLDivElement);
const errorLine = byId("error", HTMLParagraphElement);

let latestRequest = 0;

function currentQuery() {
  return new URLSearchParams(location.search);
}

async function refresh() {
  const query = currentQuery();
  const request = ++latestRequest;
  showInControls(query);
  output.ariaBusy = "true";
  /** @type {HTMLElement[]} */
  let cards = [];
  let failure = null;
  try {
    const statement = await getStatement(changed(query, { limit: pageSize }));
    const daily = Date.parse(statement.to ?? "") - Date.parse(statement.from ?? "") <= maxDailyChart;
    const trend = await getStatement(changed(query, { by: daily ? "day" : "month", offset: "", limit: "" }));
    cards = drawStatement(statement, trend, query);
    void watchProbes();
  } catch (error) {
    failure = error;
  }
  if (request === latestRequest) {
    output.replaceChildren(...cards);
    output.ariaBusy = "false";
    showFailure(failure);
  }
}

/** @param {unknown} failure null for none */
function showFailure(failure) {
  const locked = failure instanceof NeedsToken;
  signIn.hidden = !locked;
  controls.hidden = locked;
  byId("import", HTMLElement).hidden = locked;
  errorLine.textContent = failure instanceof Error ? failure.message : "";
  errorLine.hidden = errorLine.textContent === "";
}

/** @param {URLSearchParams} query */
function showInControls(query) {
  for (const field of controls.querySelectorAll("input")) {
    if (field.type === "checkbox") {
      field.checked = query.get(field.name) === "true";
    } else if (field !== document.activeElement) {
      field.value = query.get(field.name) ?? "";
    }
  }
  for (const menu of controls.querySelectorAll("select")) {
    const by = query.get(menu.name) ?? "account";
    if (![...menu.options].some((option) => option.value === by)) {
      menu.append(element("option", {}, by));
    }
    menu.value = by;
  }
}

/** @param {URLSearchParams} query */
function go(query) {
  history.pushState(null, "", `?${query}`);
  void refresh();
}

/** @param {string} format */
async function download(format) {
  try {
    const response = await call("statement", changed(currentQuery(), { format, offset: "" }));
    const address = URL.createObjectURL(await response.blob());
    element("a", { href: address, download: `statement.${format}` }).click();
    URL.revokeObjectURL(address);
  } catch (error) {
    showFailure(error);
  }
}

controls.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    const value = String(new FormData(controls).get(target.name) ?? "").trim();
    const window = target.name === "month" ? { from: "", to: "" } : null;
    go(changed(currentQuery(), { ...window, [target.name]: value, offset: "" }));
  }
});
for (const button of controls.querySelectorAll("button")) {
  button.addEventListener("click", () => void download(button.dataset.format ?? ""));
}
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(String(new FormData(signIn).get("token")).trim());
  void refresh();
});
output.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    go(new URL(link.href).searchParams);
  }
});
addEventListener("popstate", () => void refresh());
acceptFiles(() => void refresh());
void refresh();
