// Takes files that are dropped or chosen, and says what became of each.

import { changed, importFile } from "./api.js";
import { byId, element } from "./dom.js";
import { grouped } from "./spell.js";

const maxShownProblems = 10;

/** @param {() => void} onImported */
export function acceptFiles(onImported) {
  /** @param {FileList | null | undefined} files */
  const take = async (files) => {
    for (const file of [...(files ?? [])]) {
      await send(file);
      onImported();
    }
  };
  const chooser = byId("files", HTMLInputElement);
  chooser.addEventListener("change", () => {
    void take(chooser.files);
    chooser.value = ""; // so that the same file can be chosen again
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
    });
  }
  document.addEventListener("drop", (event) => void take(event.dataTransfer?.files));
}

/** @param {File} file */
async function send(file) {
  let options = changed(new URLSearchParams(), { tz: new URLSearchParams(location.search).get("tz") ?? "" });
  for (const [name, value] of new FormData(byId("import-options", HTMLFormElement))) {
    options = value ? changed(options, { [name]: String(value) }) : options;
  }
  const entry = element("li", {}, `${file.name}: reading…`);
  byId("imported", HTMLUListElement).prepend(entry);
  try {
    entry.replaceChildren(...describe(file.name, await importFile(file, options)));
  } catch (error) {
    entry.replaceChildren(element("span", { class: "bad" }, (error instanceof Error && error.message) || "Sign in first."));
    entry.scrollIntoView({ block: "nearest" });
  }
}

/**
 * @param {string} name
 * @param {import("./api.js").Imported} imported
 */
function describe(name, { kind, records, added, already_known: known, samples_stored: samples, problems, problem_count: unreadable }) {
  const stored = samples > 0 ? `${grouped(samples)} samples stored` : `${grouped(added)} new, ${grouped(known)} known already`;
  const outcome = kind === "price-book" ? "now in force" : `${grouped(records)} read, ${stored}`;
  const shown = problems.slice(0, maxShownProblems).map(({ line, message }) => `Line ${line}: ${message}`);
  if (unreadable > shown.length) {
    shown.push(`and ${grouped(unreadable - shown.length)} more that could not be read`);
  }
  return [`${name}: ${kind}, ${outcome}`, element("ul", { class: "bad" }, ...shown.map((text) => element("li", {}, text)))];
}
