// The draft: the form's state, with the fields of a job request. It is kept in sessionStorage, so
// that neither a reload nor a change at a site alters it.

import { loadState, saveState } from "./api.js";
import { formatEdge } from "./job-request.js";

const STORAGE_KEY = "draft";

/** Return the key that identifies a column name, ignoring letter case and spacing. */
export const foldName = (name) => name.trim().replace(/\s+/g, " ").normalize("NFKC").toLowerCase();

export const includesName = (names, name) => names.map(foldName).includes(foldName(name));

export const isSameEdge = (a, b) => a.every((name, index) => foldName(name) === foldName(b[index]));

export function removeNames(names, removedNames) {
  const removedKeys = new Set(removedNames.map(foldName));
  return names.filter((name) => !removedKeys.has(foldName(name)));
}

/** Return `names` with `changedNames` appended once if `isIncluded`, and otherwise removed. */
export const toggleNames = (names, changedNames, isIncluded) => [
  ...removeNames(names, changedNames),
  ...(isIncluded ? changedNames : []),
];

/** Return the stored draft. A field that it lacks takes the coordinator's default. */
export const loadDraft = () => ({
  kind: "discover",
  variables: null,
  exclude: [],
  knowledge: { tiers: [], roots: [], required: [], forbidden: [] },
  ...loadState(STORAGE_KEY),
});

export const saveDraft = (draft) => saveState(STORAGE_KEY, draft);

export function openInForm(request) {
  saveDraft(request);
  location.hash = "#/new";
}

/** Return the columns that define the estimand, and so cannot be confounders. */
export const getEstimandColumns = ({ treatment, outcome, time, entry, person_time, cluster }) =>
  [treatment, outcome, time, entry, person_time, cluster].filter(Boolean);

/** Return the columns that the settings name. They are studied even if they are unchecked. */
export function getRequiredColumns(draft) {
  const { kind, outcome, by, adjust } = draft;
  const columns = {
    causes: [outcome],
    effect: [...getEstimandColumns(draft), by, ...(adjust ?? [])],
  };
  return (columns[kind] ?? []).filter(Boolean);
}

/** Return the columns among `names` that `draft` studies. */
export function filterStudied(draft, names) {
  const unlisted = draft.variables ? removeNames(names, draft.variables) : [];
  const omitted = removeNames([...unlisted, ...draft.exclude], getRequiredColumns(draft));
  return removeNames(names, omitted);
}

/**
 * Add `names` to the study, or remove them. If `draft.variables` is null, use `draft.exclude`:
 * listing the remaining columns would make the job fail on an unusable one.
 */
export function setStudied(draft, names, isStudied) {
  if (draft.variables) draft.variables = toggleNames(draft.variables, names, isStudied);
  draft.exclude = toggleNames(draft.exclude, names, !isStudied && !draft.variables);
}

/** Move `names` to `tierNumber`, which counts from 1, or to no tier for 0. Keep empty tiers. */
export function setTier({ knowledge }, names, tierNumber) {
  const length = Math.max(knowledge.tiers.length, tierNumber);
  knowledge.tiers = Array.from({ length }, (_, index) =>
    toggleNames(knowledge.tiers[index] ?? [], names, index + 1 === tierNumber),
  );
}

/**
 * Return the request's `variables`, `exclude` and `knowledge`, restricted to `columnNames`.
 * @throws {Error} If under two variables are studied, or a required edge leaves the study.
 */
export function buildStudyFields(draft, columnNames) {
  const studied = filterStudied(draft, columnNames);
  if (studied.length < 2) throw new Error("Choose at least two variables.");
  const studiedKeys = new Set(studied.map(foldName));
  const isStudied = (name) => studiedKeys.has(foldName(name));
  const { tiers, roots, required, forbidden } = draft.knowledge;
  for (const edge of required) {
    const [missing] = removeNames(edge, studied);
    const hint = "Add the variable, or remove the edge under Known edges.";
    if (missing)
      throw new Error(
        `${formatEdge(edge)} is required, but ${missing} is not in the study. ${hint}`,
      );
  }
  return {
    variables: draft.variables && studied,
    exclude: draft.variables ? [] : removeNames(columnNames, studied),
    knowledge: {
      tiers: tiers.map((tier) => tier.filter(isStudied)).filter((tier) => tier.length > 0),
      roots: roots.filter(isStudied),
      required,
      forbidden: forbidden.filter((edge) => edge.every(isStudied)),
    },
  };
}
