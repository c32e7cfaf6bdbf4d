// The form fields for the kind of job and its settings, and their validation.

import * as dom from "../view/dom.js";
import { html } from "../view/dom.js";
import { foldName, getEstimandColumns, includesName, removeNames } from "./draft.js";
import { acceptsField, FIELD_LABELS, KIND_LABELS, METHOD_LABELS } from "./job-request.js";

const MAX_RESAMPLES = 1000;
const MAX_WAIT_HOURS = 720;
const MAX_LEVEL_LENGTH = 200;
const MAX_PURPOSE_LENGTH = 500;
// The draft holds a number as typed. Multiplying it by `scale` gives the request's unit.
const NUMBER_FIELDS = {
  stability: {
    defaultText: "0",
    requirement: `an integer from 0 to ${MAX_RESAMPLES.toLocaleString("en")}`,
    isValid: (value) => Number.isInteger(value) && value >= 0 && value <= MAX_RESAMPLES,
  },
  significance: {
    defaultText: "0.01",
    requirement: "a number between 0 and 1",
    isValid: (value) => value > 0 && value < 1,
  },
  wait_seconds: {
    defaultText: "1",
    scale: 3600,
    requirement: `a number above 0, and at most ${MAX_WAIT_HOURS}`,
    isValid: (value) => value > 0 && value <= MAX_WAIT_HOURS,
  },
};
const LEVEL_FIELDS = ["treated", "control", "event"];
const COLUMN_FIELDS = ["treatment", "outcome", "time", "by"];
const REQUIRED_COLUMN_FIELDS = ["treatment", "outcome"];
const ADJUSTMENT_MODES = { auto: "Chosen by ORION", manual: "The ones that I tick" };
const HELP_TEXTS = {
  stability: "Repeats the search to show how stable each edge is; 50 is a good start.",
  significance: "A set is unstable when its p-value is below this.",
  time: "For a hazard ratio: the time to the event, or to the last contact.",
  treated: "Needed for a categorical treatment, but not for a binary or continuous one.",
  control: "Needed if the treatment has more than two levels.",
  event: "The outcome's level to count, unless it is yes/no.",
  purpose: "Recorded in each site's audit log.",
};

const expandedSections = new Set();

/** Return a collapsible section. It starts open if it `hasValue`, so that no setting is hidden. */
function createSection(title, hasValue, ...content) {
  const ontoggle = ({ target }) =>
    target.open ? expandedSections.add(title) : expandedSections.delete(title);
  return html`<details open=${hasValue || expandedSections.has(title)} ontoggle=${ontoggle}>
    <summary>${title}</summary>${content}
  </details>`;
}

/** Return the text of an input. A draft that was copied from a job holds numbers, not text. */
const getInputText = (draft, name) =>
  typeof draft[name] === "number"
    ? String(draft[name] / (NUMBER_FIELDS[name].scale ?? 1))
    : (draft[name] ?? "");

/** Return the fields that a job of `draft.kind` takes, apart from its sites and variables. */
export function renderSettingsFields(draft, columnNames, editDraft) {
  const setField = (name, value, options) => editDraft(() => (draft[name] = value), options);
  const labelControl = (control, help = HELP_TEXTS[control.name]) =>
    dom.createField(FIELD_LABELS[control.name], control, help);
  const renderSelect = (name, choices) => {
    const selected = choices.find(([value]) => foldName(value) === foldName(draft[name] ?? ""));
    const onchange = ({ target }) => setField(name, target.value || null);
    return labelControl(dom.createSelect(choices, selected?.[0], { name, onchange }));
  };
  const renderInput = (name, attributes) =>
    labelControl(html`<input type="text" name=${name} value=${getInputText(draft, name)}
      oninput=${({ target }) => setField(name, target.value, { shouldRedraw: false })}
      ...${attributes} />`);
  const renderNumber = (name) =>
    renderInput(name, { inputmode: "decimal", placeholder: NUMBER_FIELDS[name].defaultText });
  const renderColumn = (name) => {
    const missing = removeNames(draft[name] ? [draft[name]] : [], columnNames);
    return renderSelect(name, [
      ["", REQUIRED_COLUMN_FIELDS.includes(name) ? "Choose…" : "None"],
      ...missing.map((column) => [column, `${column} (not at these sites)`]),
      ...columnNames.map((column) => [column, column]),
    ]);
  };
  const renderAdjustment = () => {
    const [mode, help] = draft.adjust
      ? ["manual", "Tick them under Variables."]
      : ["auto", "Use tiers to state which variables precede the treatment."];
    const onchange = ({ target }) => setField("adjust", target.value === "manual" ? [] : null);
    const choices = Object.entries(ADJUSTMENT_MODES);
    return labelControl(dom.createSelect(choices, mode, { name: "adjust", onchange }), help);
  };
  const renderLinear = () => {
    const onchange = ({ target }) => setField("linear", target.checked);
    const checkbox = dom.createCheckbox({ name: "linear", checked: draft.linear, onchange });
    return dom.labelCheckbox(checkbox, FIELD_LABELS.linear);
  };
  const isAccepted = (name) => acceptsField(draft.kind, name);
  const isChanged = (name) =>
    !["", NUMBER_FIELDS[name].defaultText].includes(getInputText(draft, name));
  const advancedNumbers = ["significance", "wait_seconds"].filter(isAccepted);
  const hasAdvancedValue =
    advancedNumbers.some(isChanged) || (isAccepted("linear") && draft.linear);
  const hasLevel = LEVEL_FIELDS.some((name) => draft[name]);
  const levels = LEVEL_FIELDS.map((name) => renderInput(name, { maxlength: MAX_LEVEL_LENGTH }));
  return [
    renderSelect("kind", Object.entries(KIND_LABELS)),
    isAccepted("method") && renderSelect("method", Object.entries(METHOD_LABELS)),
    isAccepted("stability") && renderNumber("stability"),
    ["treatment", "outcome", "time"].filter(isAccepted).map(renderColumn),
    isAccepted("adjust") && renderAdjustment(),
    isAccepted("by") && renderColumn("by"),
    isAccepted("treated") && createSection("Levels to compare", hasLevel, levels),
    renderInput("purpose", { maxlength: MAX_PURPOSE_LENGTH }),
    createSection(
      "More settings",
      hasAdvancedValue,
      isAccepted("linear") && renderLinear(),
      advancedNumbers.map(renderNumber),
    ),
  ];
}

/**
 * Return a copy of `draft` with its settings in the API's types. Validate only its kind's fields.
 * @throws {Error} If a field is invalid, after focusing its control in `container`.
 */
export function parseSettings(draft, columnNames, container) {
  function rejectField(name, message) {
    const control = container.querySelector(`[name=${name}]`);
    control.closest("details")?.setAttribute("open", "");
    control.focus();
    throw new Error(message);
  }

  const request = { ...draft };
  for (const name of ["purpose", ...LEVEL_FIELDS])
    request[name] = draft[name]?.replace(/[\s\p{Cc}]+/gu, " ").trim() || null;
  for (const [name, { requirement, isValid, scale = 1 }] of Object.entries(NUMBER_FIELDS)) {
    const text = getInputText(draft, name).trim();
    if (acceptsField(draft.kind, name) && text && !isValid(Number(text)))
      rejectField(name, `${FIELD_LABELS[name]} must be ${requirement}, not “${text}”.`);
    request[name] = text ? Number(text) * scale : null;
  }
  const rolesByColumn = new Map();
  for (const name of COLUMN_FIELDS.filter((field) => acceptsField(draft.kind, field))) {
    const [column, role] = [draft[name], FIELD_LABELS[name].toLowerCase()];
    if (!column && REQUIRED_COLUMN_FIELDS.includes(name)) rejectField(name, `Choose the ${role}.`);
    if (!column) continue;
    if (!includesName(columnNames, column)) rejectField(name, `No chosen site offers ${column}.`);
    const otherRole = rolesByColumn.get(foldName(column));
    if (otherRole) rejectField(name, `${column} cannot be both the ${otherRole} and the ${role}.`);
    rolesByColumn.set(foldName(column), role);
  }
  // A confounder that has become the treatment, outcome or time is shown as unchecked.
  const eligibleNames = removeNames(columnNames, getEstimandColumns(draft));
  request.adjust = draft.adjust?.filter((name) => includesName(eligibleNames, name));
  return request;
}
