// The sites and the dataset that a draft selects, their columns, and the form fields for them.

import * as dom from "../view/dom.js";
import { html } from "../view/dom.js";
import { formatList } from "../view/format.js";
import { foldName } from "./draft.js";
import { createStateBadge, NO_SITES_MESSAGE } from "./widgets.js";

const ENROLLED_STATES = ["online", "paused", "faulty", "offline"];
const STATE_WARNINGS = {
  paused: "is paused, and will refuse the job until it resumes",
  faulty: "reports a fault, and cannot respond until it is fixed",
  offline: "is offline, so the job will wait for it",
};
const MIN_SITES_FOR_SHORTCUTS = 5;

const getNames = (items) => items.map(({ name }) => name);

/** Return `{ name, siteCount }` for each group of `names` that have the same `getKey(name)`. */
const countSites = (names, getKey) =>
  [...Map.groupBy(names, getKey).values()].map((group) => ({
    name: group[0],
    siteCount: group.length,
  }));

/** Return the names under `study` of the `columns` that `site` lists. */
function listStudyColumns(study, site, columns) {
  const variables = Object.entries(study.variables);
  if (variables.length > 0)
    return variables.flatMap(([name, { type }]) => (["date", "ignore"].includes(type) ? [] : name));
  const { rename, derive } = study.sites[site] ?? {};
  const renames = Object.entries({ ...study.rename, ...rename });
  const newNames = new Map(renames.map(([oldName, newName]) => [foldName(oldName), newName]));
  const renamed = columns.map((name) => newNames.get(foldName(name)) ?? name);
  return [...new Set([...renamed, ...Object.keys({ ...study.derive, ...derive })])];
}

export class SiteSelection {
  /** The defaults are all online sites and, if a site has several datasets, the commonest one. */
  constructor(sites, draft) {
    this.enrolledSites = sites.filter(({ state }) => ENROLLED_STATES.includes(state));
    this.siteNames = draft.sites ?? getNames(sites.filter(({ state }) => state === "online"));
    this.sites = this.enrolledSites.filter(({ name }) => this.siteNames.includes(name));
    this.unavailableNames = this.siteNames.filter((name) => !getNames(this.sites).includes(name));

    const datasets = this.sites.flatMap((site) => site.datasets);
    this.datasets = countSites(getNames(datasets), String);
    this.datasets.sort((a, b) => b.siteCount - a.siteCount || a.name.localeCompare(b.name));
    const needsDataset = this.sites.some((site) => site.datasets.length > 1);
    this.datasetName = draft.dataset ?? (needsDataset ? this.datasets[0].name : null);

    const columnNames = this.sites.flatMap((site) =>
      site.datasets
        .filter(({ name }) => this.datasetName === null || name === this.datasetName)
        .flatMap(({ columns }) =>
          draft.study ? listStudyColumns(draft.study, site.name, columns) : columns,
        ),
    );
    this.columns = countSites(columnNames, foldName);
    this.columns.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
    this.columnNames = getNames(this.columns);
  }

  /** The reason why no job can start with this selection, or null. */
  get errorMessage() {
    const { siteNames, unavailableNames, sites, datasetName } = this;
    if (siteNames.length === 0) return "Choose at least one site.";
    if (unavailableNames.length > 0)
      return `You can no longer use ${formatList(unavailableNames)}. Choose other sites.`;
    const lacksDataset = ({ datasets }) =>
      datasetName && datasets.length > 0 && !getNames(datasets).includes(datasetName);
    if (!sites.some(lacksDataset)) return null;
    const names = formatList(getNames(sites.filter(lacksDataset)));
    return `There is no dataset ${datasetName} at ${names}. Choose another dataset or other sites.`;
  }
}

/** Return the site checkboxes, the dataset field and the warnings for a SiteSelection. */
export function renderSiteFields(selection, editDraft) {
  const { enrolledSites, siteNames, unavailableNames } = selection;
  const selectSites = (names) =>
    editDraft((draft) => {
      draft.sites = names;
      // Sites with one dataset each need no dataset name, and may name theirs differently.
      const sites = enrolledSites.filter(({ name }) => names.includes(name));
      if (sites.every(({ datasets }) => datasets.length <= 1)) draft.dataset = null;
    });
  const renderCheckbox = ({ name, state }) => {
    const checked = siteNames.includes(name);
    const onchange = () =>
      selectSites(checked ? siteNames.filter((other) => other !== name) : [...siteNames, name]);
    const checkbox = dom.createCheckbox({ name: `site ${name}`, checked, onchange });
    return dom.labelCheckbox(checkbox, name, state !== "online" && [" ", createStateBadge(state)]);
  };
  const sites = [
    ...enrolledSites,
    ...unavailableNames.map((name) => ({ name, state: "unavailable" })),
  ];
  if (sites.length === 0) return dom.createHint(NO_SITES_MESSAGE);
  const createShortcut = (name, names) => dom.createLink(name, () => selectSites(names), { name });
  const shortcuts = html`<div class="contents">
    ${createShortcut("All sites", getNames(enrolledSites))}${createShortcut("No sites", [])}
  </div>`;
  const warnings = selection.sites
    .filter(({ state }) => state in STATE_WARNINGS)
    .map(({ name, state }) => `${name} ${STATE_WARNINGS[state]}.`);
  return [
    html`<div class="choices">${sites.map(renderCheckbox)}</div>`,
    sites.length >= MIN_SITES_FOR_SHORTCUTS && shortcuts,
    selection.datasetName !== null && renderDatasetField(selection, editDraft),
    [selection.errorMessage, ...warnings].map(
      (text) => text && html`<p class="notice">${text}</p>`,
    ),
  ];
}

function renderDatasetField({ datasets, datasetName, sites }, editDraft) {
  const missing = getNames(datasets).includes(datasetName) ? [] : [{ name: datasetName }];
  const choices = [...datasets, ...missing].map(({ name, siteCount = 0 }) => [
    name,
    `${name} (at ${siteCount} of ${sites.length})`,
  ]);
  const onchange = ({ target }) => editDraft((draft) => (draft.dataset = target.value));
  const select = dom.createSelect(choices, datasetName, { name: "dataset", onchange });
  return dom.createField("Dataset", select);
}
