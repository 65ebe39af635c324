import { useEffect, useState } from "preact/hooks";
import { html } from "../lib/html.js";

/** Makes a page whose code is fetched when it is first opened. @param {() => Promise<() => Children>} load */
export function onDemand(load) {
  return function Deferred() {
    const [state, setState] = useState(/** @type {{View?: () => Children, failed?: boolean}} */ ({}));
    useEffect(() => {
      load().then(
        (View) => setState({ View }),
        () => setState({ failed: true }),
      );
    }, []);
    if (state.failed)
      return html`<p class="notice bad" role="alert">This page could not be fetched. Reload it once the server answers.</p>`;
    return state.View ? html`<${state.View} />` : html`<p class="loading" aria-busy="true">Loading…</p>`;
  };
}
