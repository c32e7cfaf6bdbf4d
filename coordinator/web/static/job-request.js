// A job request: its fields and their labels, its submission, and the card that shows it.

import { createCard, createFacts, html } from "../view/dom.js";
import { formatCount, formatList, formatNumber } from "../view/format.js";
import { fetchJson } from "./api.js";

export const KIND_LABELS = {
  discover: "The whole causal graph",
  causes: "The causes of one outcome",
  effect: "The effect of a treatment",
};
export const METHOD_LABELS = { refined: "Refined (recommended)", paper: "As published" };

/** The label of the form field or card that sets each field of a request. */
export const FIELD_LABELS = {
  kind: "Find",
  treatment: "Treatment",
  treated: "Treated level",
  control: "Control level",
  outcome: "Outcome",
  event: "Event level",
  time: "Follow-up time",
  by: "Subgroups",
  adjust: "Confounders",
  linear: "Confounders as straight lines",
  crude: "No adjustment",
  estimand: "Estimand",
  horizon: "Horizon",
  competing: "Competing events",
  entry: "Entry time",
  person_time: "Person-time",
  cluster: "Clusters",
  sites: "Sites",
  dataset: "Dataset",
  study: "Study",
  variables: "Variables",
  exclude: "Variables",
  knowledge: "Variables",
  method: "Method",
  stability: "Resamples",
  significance: "Significance",
  wait_seconds: "Hours to wait for a site",
  purpose: "Purpose",
};
const KIND_FIELDS = {
  discover: ["method", "stability"],
  causes: ["outcome", "significance"],
  codebook: [],
  effect: [
    ...["treatment", "outcome", "treated", "control", "event", "time", "by", "adjust", "linear"],
    ...["crude", "estimand", "horizon", "competing", "entry", "person_time", "cluster"],
  ],
};
const SECONDS_PER_UNIT = { day: 86400, hour: 3600, minute: 60 };

/** Return whether a job of `kind` takes `field`. A field that no kind lists is common to all. */
export const acceptsField = (kind, field) =>
  KIND_FIELDS[kind].includes(field) || !Object.values(KIND_FIELDS).flat().includes(field);

/** Return `hint`, followed by the form label of each request field in `options`. */
export function appendFieldLabels(hint, options) {
  const labels = new Set(options.map((field) => `“${FIELD_LABELS[field] ?? field}”`));
  return labels.size > 0 ? `${hint} Use ${formatList(labels)} in the form.` : hint;
}

/** Return the fields of `request` that its kind takes and that have a value. */
export const buildRequestBody = (request) =>
  Object.fromEntries(
    Object.keys(FIELD_LABELS)
      .filter((field) => acceptsField(request.kind, field) && request[field] != null)
      .map((field) => [field, request[field]]),
  );

/** Return the request that repeats `job` at the same sites. */
export const buildRerunRequest = (job) => buildRequestBody({ ...job.request, sites: job.sites });

export function formatJobTitle({ request: { kind, treatment, outcome } }) {
  if (kind === "effect") return `Effect of ${treatment} on ${outcome}`;
  if (kind === "codebook") return "Codebook";
  return kind === "causes" ? `Causes of ${outcome}` : "Causal graph";
}

/** Return the name of `study`, and the criteria of its cohort. */
export const describeStudy = ({ name, include }) =>
  include.length > 0 ? `${name}, on the patients with ${formatList(include)}` : name;

export const formatEdge = (edge) => edge.join(" → ");

const idempotencyKeys = new Map();

/** Submit a job and open its screen. A retry with the same `body` starts no second job. */
export async function submitJob(body) {
  const json = JSON.stringify(body);
  if (!idempotencyKeys.has(json))
    idempotencyKeys.set(json, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const headers = { "Idempotency-Key": idempotencyKeys.get(json) };
  const job = await fetchJson("jobs", { method: "POST", body, headers });
  idempotencyKeys.clear();
  location.hash = `#/jobs/${job.id}`;
}

function formatDuration(seconds) {
  const unit = Object.keys(SECONDS_PER_UNIT).find((name) => seconds >= SECONDS_PER_UNIT[name]);
  const count = seconds / (SECONDS_PER_UNIT[unit] ?? 1);
  return `${formatNumber(count)} ${unit ?? "second"}${count === 1 ? "" : "s"}`;
}

/** Return the card that lists the settings of `job`, in words and as JSON. */
export function renderRequestCard(job) {
  const request = buildRerunRequest(job);
  const { kind, adjust, linear, variables, stability, knowledge } = request;
  const describeField = (field) => [FIELD_LABELS[field], request[field]];
  const confounders =
    adjust || request.crude ? formatList(adjust ?? []) || "None" : "Chosen by ORION";
  const facts = [
    ["Find", KIND_LABELS[kind] ?? "The codebook"],
    ...["treatment", "treated", "control", "outcome", "event", "time", "by"].map(describeField),
    ...["entry", "person_time", "horizon", "cluster"].map(describeField),
    [FIELD_LABELS.competing, formatList(request.competing ?? [])],
    [FIELD_LABELS.estimand, request.estimand === "att" && "Among the treated"],
    ["Confounders", kind === "effect" && confounders + (linear ? ", as straight lines" : "")],
    ["Sites", formatList(request.sites)],
    describeField("dataset"),
    [FIELD_LABELS.study, request.study && describeStudy(request.study)],
    ["Variables", variables ? formatList(variables) : "Every usable column"],
    ["Excluded", formatList(request.exclude)],
    ...knowledge.tiers.map((tier, index) => [`Tier ${index + 1}`, tier.join(", ")]),
    ["Nothing causes", formatList(knowledge.roots)],
    ["Required", knowledge.required.map(formatEdge).join(", ")],
    ["Forbidden", knowledge.forbidden.map(formatEdge).join(", ")],
    ["Knowledge", Object.values(knowledge).flat().length === 0 && "None"],
    ["Method", METHOD_LABELS[request.method]],
    [
      "Stability",
      stability ? formatCount(stability, "resample") : stability === 0 && "Not assessed",
    ],
    describeField("significance"),
    ["Site timeout", formatDuration(request.wait_seconds)],
    describeField("purpose"),
  ];
  const json = html`<details>
    <summary>As JSON, for POST /v1/jobs</summary><pre>${JSON.stringify(request, null, 2)}</pre>
  </details>`;
  return createCard("Request", createFacts(facts.filter(([, value]) => value)), json);
}
