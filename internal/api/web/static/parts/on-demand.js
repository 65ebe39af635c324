import { useEffect, useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { Loading } from "./layout.js";

/**
 * Returns a page or a tab whose code is fetched when it is first opened, which keeps the first page's scripts small.
 * @param {() => Promise<() => Children>} load
 */
export function onDemand(load) {
  /** @type {(() => Children) | undefined} */
  let loaded;
  return function Deferred() {
    const [state, setState] = useState({ View: loaded, failed: false });
    async function fetchView() {
      try {
        loaded = await load();
        setState({ View: loaded, failed: false });
      } catch {
        setState({ View: undefined, failed: true });
      }
    }
    useEffect(() => {
      if (!state.View) void fetchView();
    }, []);

    if (state.failed) {
      return html`<p class="notice bad" role="alert">
        This page could not be fetched. Reload it once the server answers.
      </p>`;
    }
    return html`<${state.View ?? Loading} />`;
  };
}
