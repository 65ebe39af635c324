// Starts the dashboard: finds out who is reading, and keeps the page in step with its URL.

import { render } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useState } from "preact/hooks";
import { useAnswer } from "./lib/answer.js";
import { call, messageOf, setToken } from "./lib/api.js";
import { applyTheme } from "./lib/colours.js";
import { html } from "./lib/html.js";
import { connect } from "./lib/live.js";
import { followLinks, pageName, param, runKeys, to } from "./lib/route.js";
import { seesAll, session, update, watch } from "./lib/session.js";
import { pages } from "./pages/index.js";
import { Brand, Frame, listenForKeys } from "./parts/frame.js";
import { Empty, Heading, link, submitted } from "./parts/layout.js";
import { acceptDrops } from "./parts/upload.js";

const sourcesQuery = { limit: 1 };

function App() {
  const [trouble, setTrouble] = useState(/** @type {string | null} */ (""));
  async function begin() {
    try {
      await call("clusters"); // any reader may ask this, and the headers say who it is
      update({ sources: seesAll() ? await (await call("sources", sourcesQuery)).json() : null });
      setTrouble(null);
      connect();
    } catch (error) {
      setTrouble(messageOf(error));
      if (session.locked === null) setTimeout(begin, 3000);
    }
  }
  useEffect(() => void begin(), []);
  if (session.locked !== null) return html`<${SignIn} />`;
  if (trouble === null) return html`<${Frame}><${Page} key=${subject()} /><//><${SourcesWatcher} />`;
  return html`<main class="gate"><${Brand} /><h1 aria-busy=${!trouble}>${trouble ? "No answer yet" : "Loading…"}</h1><p role="alert">${trouble}</p></main>`;
}

/** What the page is about. When this changes, nothing that was loaded still applies. */
const subject = () => JSON.stringify([pageName(), param("tab"), param("node"), param("job"), param("run") && runKeys.map(param)]);

function Page() {
  const page = pages.find(({ name }) => name === pageName());
  const [error] = useErrorBoundary((cause) => reportError(cause));
  useLayoutEffect(() => {
    document.title = [param("node") || param("job") || param("run"), page?.title, "gputally"].filter(Boolean).join(" · ");
    scrollTo(0, 0);
    // The link that was followed is gone, and the keyboard would start again from the top.
    if (document.activeElement === document.body && history.length > 1) document.querySelector("main")?.focus({ preventScroll: true });
  }, []);
  if (error)
    return html`<${Heading} question="This page could not be drawn" answer=${messageOf(error)} note="Reload it. If that does not help, the gputally command gives the same answers." />`;
  if (!page) return html`<${Heading} question="There is no such page" answer=${link(to("overview"), "Go to the overview")} />`;
  if (page.ofAllAccounts && !seesAll()) {
    return html`<${Heading} question=${page.title} /><${Empty} title="This page is of all accounts">Your token is limited to some. Sign in with another to see it.<//>`;
  }
  return html`<${page.View} />`;
}

/** Notices when an empty server gets its first data. */
function SourcesWatcher() {
  /** @type {Answer<Sources>} */
  const { data } = useAnswer(seesAll() ? "sources" : null, sourcesQuery, {
    on: ["events", "samples", "verdict"],
    least: session.sources?.attempts ? 60_000 : 2000,
    most: 60_000,
  });
  useEffect(() => void (data && update({ sources: data })), [data]);
  return null;
}

function SignIn() {
  /** @param {Record<string, string>} fields */
  function signIn({ token }) {
    setToken(token);
    location.reload();
  }
  return html`<main class="gate">
    <${Brand} />
    <form id="sign-in" class="card" onSubmit=${submitted(signIn)}>
      <h1>Sign in</h1>
      ${session.hasProvider && html`<a class="button primary" href=${`auth/login${location.search}`}>Use your organisation's sign-in</a>`}
      <p class="quiet">${session.hasProvider ? "Or give a token." : "This server needs a token."} It is kept in this tab only.</p>
      <label>Token <input name="token" type="password" autocomplete="off" required autofocus /></label>
      ${session.locked && html`<p class="failed" role="alert">${session.locked}</p>`}
      <button class=${!session.hasProvider && "primary"}>Sign in</button>
    </form>
  </main>`;
}

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let drawing = false;
// A change may come from within a drawing, which must end first.
watch(() => {
  if (drawing) return;
  drawing = true;
  queueMicrotask(() => {
    drawing = false;
    render(html`<${App} address=${location.search} />`, root);
  });
});
followLinks();
listenForKeys();
acceptDrops();
applyTheme();
