// The form for a new job. Its fields only show and edit the draft, from which the request is built.

import { createButton, createCard, html, setChildren } from "../view/dom.js";
import { fetchAllItems } from "./api.js";
import { buildStudyFields, loadDraft, saveDraft } from "./draft.js";
import { renderEdgeConstraints } from "./edge-constraints.js";
import { buildRequestBody, describeStudy, submitJob } from "./job-request.js";
import { parseSettings, renderSettingsFields } from "./settings-fields.js";
import { renderSiteFields, SiteSelection } from "./site-selection.js";
import { VariablePicker } from "./variable-picker.js";
import { createActionHandler, createAlert, createHeading, pollForChanges } from "./widgets.js";

/** Show the form in `screen`, and refresh its sites until `signal` aborts. */
export function showJobForm(screen, signal) {
  let draft = loadDraft();
  let sites, selection;
  const [networkAlert, submitAlert] = [createAlert(), createAlert()];
  const [siteFields, settingsFields, edgeFields] = [html`<div />`, html`<div />`, html`<div />`];
  const studyField = html`<div />`;
  const variablePicker = new VariablePicker(editDraft);
  const getSiteFields = () => ({ sites: selection.siteNames, dataset: selection.datasetName });

  function redrawForm() {
    const focusedControl = document.activeElement;
    selection = new SiteSelection(sites, draft);
    setChildren(siteFields, renderSiteFields(selection, editDraft));
    setChildren(settingsFields, renderSettingsFields(draft, selection.columnNames, editDraft));
    setChildren(edgeFields, renderEdgeConstraints(draft, selection.columnNames, editDraft));
    setChildren(studyField, draft.study && renderStudy(draft.study, editDraft));
    variablePicker.renderDraft(draft, selection);
    if (!focusedControl.isConnected) restoreFocus(form, focusedControl);
  }

  /** Apply `change(draft)` and save. The first edit pins the default sites and dataset. */
  function editDraft(change, { shouldRedraw = true } = {}) {
    change(Object.assign(draft, getSiteFields()));
    saveDraft(draft);
    setChildren(submitAlert);
    if (shouldRedraw) redrawForm();
  }

  const submitForm = createActionHandler(submitAlert, () => {
    if (selection.errorMessage) throw new Error(selection.errorMessage);
    const settings = parseSettings(draft, selection.columnNames, settingsFields);
    const study = buildStudyFields(draft, selection.columnNames);
    return submitJob(buildRequestBody({ ...settings, ...study, ...getSiteFields() }));
  });
  const clearButton = createButton("Clear the form", () => {
    saveDraft({});
    draft = loadDraft();
    setChildren(submitAlert);
    redrawForm();
  });
  // Native validation is disabled, because it reports nothing for a field in a collapsed section.
  const form = html`<form class="job-form" novalidate onsubmit=${submitForm}>
    ${createCard("Sites", siteFields)}${createCard("Question", studyField, settingsFields)}
    ${createCard("Variables", variablePicker.element)}${createCard("Known edges", edgeFields)}
    <div class="action-bar">
      ${submitAlert}${variablePicker.summary}<button class="primary">Start job</button>
    </div>
  </form>`;
  setChildren(screen, createHeading("New job"), networkAlert);

  // `last_seen` changes between polls, which must not cause a redraw.
  const loadSites = async () =>
    (await fetchAllItems("sites", signal)).map((site) => ({ ...site, last_seen: null }));
  const renderSites = (currentSites) => {
    sites = currentSites;
    if (!form.isConnected)
      setChildren(screen, createHeading("New job", clearButton), networkAlert, form);
    redrawForm();
  };
  return pollForChanges(loadSites, renderSites, networkAlert, signal);
}

/** Return the study that the draft took from an earlier job, with a button that removes it. */
function renderStudy(study, editDraft) {
  const removeStudy = () => editDraft((draft) => delete draft.study);
  const button = createButton("Run without the study", removeStudy);
  return html`<p>Study: ${describeStudy(study)}. ${button}</p>`;
}

/** Move the focus and caret of a removed control to the control in `form` with the same name. */
function restoreFocus(form, { name, selectionStart, selectionEnd }) {
  const replacement = [...form.querySelectorAll("[name]")].find((control) => control.name === name);
  // The buttons of the edge constraints have no name, so their focus moves to the nearest field.
  (replacement ?? form.querySelector("[name='constraint effect']")).focus({ preventScroll: true });
  if (selectionStart != null) replacement?.setSelectionRange(selectionStart, selectionEnd);
}
