// The lists of jobs and of sites, which refresh while they are open.

import * as dom from "../view/dom.js";
import { html } from "../view/dom.js";
import { formatCount, formatSites } from "../view/format.js";
import { fetchAllItems, fetchPage } from "./api.js";
import { formatJobTitle } from "./job-request.js";
import * as widgets from "./widgets.js";

const MAX_EXPANDED_COLUMNS = 20;
const JOB_HEADER = ["Job", "State", "Purpose", "Sites", "Analyst", "Submitted"];
const SITE_HEADER = ["Site", "State", "Last seen", "Columns offered"];

const createTableOrMessage = (header, rows, emptyMessage) =>
  rows.length > 0 ? dom.createTable(header, rows) : html`<p class="empty">${emptyMessage}</p>`;

/** Show one page of jobs in `screen`, and refresh it until `signal` aborts. */
export function showJobList(screen, signal) {
  const [card, alert] = [html`<section class="card jobs" />`, widgets.createAlert()];
  const after = new URLSearchParams(location.hash.split("?")[1]).get("after");
  const newJobLink = html`<a class="primary" href="#/new">Start a job</a>`;
  dom.setChildren(screen, widgets.createHeading("Jobs", newJobLink), alert, card);
  const createPageButton = (label, query) =>
    dom.createButton(label, () => location.assign(`#/jobs${query}`));
  const renderPage = ({ items, next }) => {
    const pagination = html`<div class="actions">
      ${after && createPageButton("Newest jobs", "")}
      ${next && createPageButton("Older jobs", `?${new URLSearchParams({ after: next })}`)}
    </div>`;
    const table = createTableOrMessage(JOB_HEADER, items.map(renderJobRow), "No jobs yet.");
    dom.setChildren(card, table, pagination);
  };
  return widgets.pollForChanges(() => fetchPage("jobs", after, signal), renderPage, alert, signal);
}

const renderJobRow = (job) => [
  html`<a href="#/jobs/${job.id}">${formatJobTitle(job)}</a>`,
  widgets.createStateBadge(job.state),
  job.request.purpose,
  formatSites(job.sites),
  job.analyst,
  widgets.formatTime(job.created_at),
];

/** Show the user's sites in `screen`, and refresh them until `signal` aborts. */
export function showSiteList(screen, signal) {
  const [card, alert] = [html`<section class="card" />`, widgets.createAlert()];
  dom.setChildren(screen, widgets.createHeading("Sites"), alert, card);
  // An online site's timestamp changes between polls, which must not cause a redraw.
  const loadSites = async () =>
    (await fetchAllItems("sites", signal)).map(({ last_seen, ...site }) => ({
      ...site,
      lastSeen: site.state === "online" ? "Now" : last_seen && widgets.formatTime(last_seen),
    }));
  const renderSites = (sites) => {
    const rows = sites.map(renderSiteRow);
    dom.setChildren(card, createTableOrMessage(SITE_HEADER, rows, widgets.NO_SITES_MESSAGE));
  };
  return widgets.pollForChanges(loadSites, renderSites, alert, signal);
}

const renderSiteRow = ({ name, state, lastSeen, datasets }) => [
  name,
  widgets.createStateBadge(state),
  lastSeen ?? "Never",
  datasets.length > 0 ? datasets.map(renderDataset) : dom.createHint("None"),
];

const renderDataset = ({ name, columns }) =>
  html`<details open=${columns.length <= MAX_EXPANDED_COLUMNS}>
    <summary>${name}: ${formatCount(columns.length, "column")}</summary>
    ${dom.createList(columns, "chips")}
  </details>`;
