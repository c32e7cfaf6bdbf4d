// The screen of one job: its progress, then its result or error, and its request.

import { createButton, createCard, createHint, html, setChildren } from "../view/dom.js";
import { formatCount, formatSites } from "../view/format.js";
import { fetchJson, sendRequest } from "./api.js";
import { DownloadMenu } from "./downloads.js";
import { openInForm } from "./draft.js";
import { FollowUpActions } from "./follow-up.js";
import { appendFieldLabels, formatJobTitle, renderRequestCard } from "./job-request.js";
import * as widgets from "./widgets.js";

const ACTIVE_STATES = ["queued", "running", "waiting"];
const WAIT_REASONS = { offline: "to connect", approval: "to approve this job" };
// These modules import large libraries, so each is loaded only when it has a result to draw.
const RESULT_MODULES = {
  discover: "../view/graph-result.js",
  causes: "./causes-result.js",
  effect: "./effect-result.js",
  codebook: "./codebook-result.js",
};

/** Show the job `jobId` in `screen`, and follow it until it finishes or `signal` aborts. */
export async function showJob(screen, jobId, signal) {
  const path = `jobs/${encodeURIComponent(jobId)}`;
  const [networkAlert, actionAlert] = [widgets.createAlert(), widgets.createAlert()];
  const body = html`<div />`;
  const loadResource = (suffix) =>
    widgets.loadWithRetry(() => fetchJson(path + suffix, { signal }), networkAlert, signal);
  setChildren(screen, networkAlert);
  let job = await loadResource("");
  const followUp = new FollowUpActions(job);

  function renderScreen(control, methods) {
    const editButton = createButton("Edit and run again", () => openInForm(followUp.request));
    const heading = widgets.createHeading(formatJobTitle(job), editButton, control);
    const paragraphs = methods?.map((paragraph) => html`<p>${paragraph}</p>`);
    const footer = html`<div class="provenance">
      ${renderRequestCard(job)}${methods && createCard("Methods", paragraphs)}
    </div>`;
    setChildren(screen, heading, renderMetadata(job), networkAlert, actionAlert, body, footer);
    screen.append(followUp.actionBar);
  }

  function renderStatus(message) {
    renderScreen();
    setChildren(body, html`<section class="card"><p role="status">${message}</p></section>`);
  }

  if (ACTIVE_STATES.includes(job.state)) {
    const cancelJob = () =>
      sendRequest(`${path}/cancel`, { method: "POST" }).catch((error) => {
        throw new Error(`The job was not cancelled. ${error.message}`);
      });
    renderScreen(createButton("Cancel job", widgets.createActionHandler(actionAlert, cancelJob)));
    try {
      job = await watchProgress(job, loadResource, body);
    } catch (error) {
      if (error.status !== 404) throw error;
      return renderStatus("The job was deleted, or you no longer have access to it.");
    }
    // Clear the error of an earlier attempt to cancel.
    if (job.state === "cancelled") setChildren(actionAlert);
  }
  if (job.error) return renderStatus(appendFieldLabels(job.error.message, job.error.options));
  if (job.state !== "succeeded") return renderStatus("The job was cancelled, so it has no result.");

  const view = await loadResource("/view");
  const { renderResult } = await import(RESULT_MODULES[view.kind]);
  if (signal.aborted) return;
  const menu = new DownloadMenu(job.id, view.downloads, actionAlert);
  renderScreen(menu.element, view.methods);
  renderResult(body, view, {
    formatHint: appendFieldLabels,
    onSelection: ({ site }) => menu.setSite(site?.name),
    renderEdgeActions: (edge) => followUp.renderEdgeActions(edge),
    createEffectButton: (...parameters) => followUp.createEffectButton(...parameters),
  });
}

function renderMetadata({ id, state, request, analyst, created_at }) {
  // A green "succeeded" badge above a result would look like a verdict on the result.
  const hasBadge = !ACTIVE_STATES.includes(state) && state !== "succeeded";
  const parts = [request.purpose, `${analyst}, ${widgets.formatTime(created_at)}`, `job ${id}`];
  const badge = hasBadge && [widgets.createStateBadge(state), " "];
  return createHint(badge, parts.filter(Boolean).join(" · "));
}

/** Show the progress of `job` in `container`, and return the job once it has finished. */
async function watchProgress(job, loadResource, container) {
  const status = html`<div role="status" />`;
  // The length of a search is unknown in advance, so the progress bar is indeterminate.
  const card = html`<section class="card">
    ${status}<progress aria-label="Working" />
    <p class="hint">At ${formatSites(job.sites)}. The job continues if you leave this page.</p>
  </section>`;
  setChildren(container, card);
  while (ACTIVE_STATES.includes(job.state)) {
    // A screen reader announces every redraw, so redraw only when the text changes.
    const progress = renderProgress(job);
    if (progress.textContent !== status.textContent) setChildren(status, progress);
    job = await loadResource("?wait=1");
  }
  return job;
}

function renderProgress({ state, progress: { stage, rounds, fits }, waiting_for }) {
  const counts = ` ${stage}: ${formatCount(rounds, "round")}, ${formatCount(fits, "fit")}`;
  const renderWait = ({ site, reason, deadline }) => html`<p>
    Waiting for ${site} ${WAIT_REASONS[reason]}, until ${widgets.formatTime(deadline)}.
  </p>`;
  return html`<div>
    <p>${widgets.createStateBadge(state)}${rounds > 0 && counts}</p>${waiting_for.map(renderWait)}
  </div>`;
}
