// The page's entry point: sign-in, and routing from the URL fragment to a screen.

import { createField, createLink, html, setChildren } from "../view/dom.js";
import { clearToken, fetchJson, getToken, loadState, saveState, saveToken } from "./api.js";
import { showJobForm } from "./job-form.js";
import { showJob } from "./job-screen.js";
import { showJobList, showSiteList } from "./list-screens.js";
import { createActionHandler, createAlert, createHeading, loadWithRetry } from "./widgets.js";

const navigation = document.querySelector("nav");
const userLabel = document.getElementById("user");
let screenController = new AbortController();

/** Remove the token from the URL that `orion demo --serve` prints, and sign in with it. */
function consumeDemoToken() {
  const [path, query] = location.hash.split("?");
  const token = new URLSearchParams(query).get("token");
  if (!token) return;
  history.replaceState(null, "", path);
  // Only the demo serves plain HTTP.
  if (location.protocol === "http:") saveToken(token);
}

/** Show the screen that the URL names, or the sign-in form with `signInMessage`. */
async function showRoute(signInMessage) {
  consumeDemoToken();
  screenController.abort();
  screenController = new AbortController();
  const { signal } = screenController;
  // Each screen has a new element, so that a late response cannot draw over the next screen.
  const screen = html`<div />`;
  setChildren(document.querySelector("main"), screen).focus({ preventScroll: true });
  scrollTo(0, 0);
  navigation.hidden = !getToken();
  if (navigation.hidden) return showSignIn(screen, signInMessage);

  const [, section = "jobs", jobId] = location.hash.split("?")[0].split("/");
  for (const link of navigation.querySelectorAll("a"))
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  try {
    if (!userLabel.textContent) await loadUser(screen.appendChild(createAlert()), signal);
    if (section === "sites") await showSiteList(screen, signal);
    else if (section === "new") await showJobForm(screen, signal);
    else if (jobId) await showJob(screen, jobId, signal);
    else await showJobList(screen, signal);
  } catch (error) {
    const reloadLink = createLink("Reload", () => location.reload());
    if (!signal.aborted) screen.prepend(createAlert(error.message, " ", reloadLink));
  }
}

async function loadUser(alert, signal) {
  const { name, role } = await loadWithRetry(() => fetchJson("me", { signal }), alert, signal);
  // Drafts persist when a token is replaced, but must not pass to another user.
  if (![null, name].includes(loadState("user"))) {
    const token = getToken();
    sessionStorage.clear();
    saveToken(token);
  }
  saveState("user", name);
  userLabel.textContent = `${name} (${role})`;
}

function showSignIn(screen, message) {
  const input = html`<input type="password" required autocomplete="off" />`;
  const alert = createAlert(message);
  const signIn = createActionHandler(alert, async () => {
    const token = input.value.trim();
    if (!/^[!-~]+$/.test(token))
      throw new Error("A token has only ASCII characters and no spaces. Paste it as issued.");
    await fetchJson("me", { token });
    saveToken(token);
    showRoute();
  });
  const help = "Your administrator issues tokens. This one is discarded when you close the tab.";
  screen.append(html`<form class="card sign-in" onsubmit=${signIn}>
    ${createHeading("Sign in")}${createField("Token", input, help)}${alert}
    <button class="primary">Sign in</button>
  </form>`);
  input.focus();
}

function signOut(message) {
  clearToken();
  userLabel.textContent = "";
  showRoute(message);
}

document.getElementById("sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  signOut();
});
addEventListener("token-rejected", () =>
  signOut("Your token is no longer valid. Request a new one from your administrator."),
);
addEventListener("hashchange", () => showRoute());
showRoute();
