// The panel beside the graph, which describes the selected edge, variable or site.

import { createSymbol } from "./components.js";
import { renderCurves } from "./curves.js";
import * as dom from "./dom.js";
import { createHint, createLink, html } from "./dom.js";
import { formatCount } from "./format.js";
import { getDifferences, getIncidentEdges } from "./graph-canvas.js";

const MAX_VISIBLE_INTERVENTIONS = 6;

/** Return the panel's content. `renderEdgeActions(edge)` optionally adds controls for an edge. */
export function renderDetails(view, selection, updateSelection, renderEdgeActions) {
  const { site, variable, edge } = selection;
  const createSelectionLink = (label, change) => createLink(label, () => updateSelection(change));
  const createCloseButton = (change) =>
    html`<button type="button" class="close" aria-label="Close" title="Close"
      onclick=${() => updateSelection(change)}>×</button>`;
  if (edge) return [createCloseButton({ edge: null }), renderEdge(edge, site, renderEdgeActions)];
  if (variable !== null)
    return [
      createCloseButton({ variable: null }),
      renderVariable(view, selection, createSelectionLink),
    ];
  return site ? renderSite(site, createSelectionLink) : renderOverview(view, createSelectionLink);
}

const createSection = (title, ...content) => [html`<h4>${title}</h4>`, content];

/** Return a list with the symbol of each item beside `renderItem(item)`. */
function createSymbolList(items, renderItem) {
  const entries = items.map((item) => [createSymbol(item), html`<div>${renderItem(item)}</div>`]);
  return dom.createList(entries, "differences");
}

const createDifferenceList = (differences, renderSubject) =>
  createSymbolList(differences, (difference) => [
    html`<div>${renderSubject(difference)}</div>`,
    difference.text,
    createHint(difference.detail),
  ]);

function renderOverview({ sites, overview }, createSelectionLink) {
  const { undecided_note, interventions, shifts } = overview;
  const renderSubject = ({ variable, site_index }) => {
    const site = sites[site_index];
    return createSelectionLink(`${variable} at ${site.name}`, { site, variable });
  };
  const visible = interventions.slice(0, MAX_VISIBLE_INTERVENTIONS);
  const collapsed = interventions.slice(MAX_VISIBLE_INTERVENTIONS);
  const interventionList = [
    visible.length > 0
      ? createDifferenceList(visible, renderSubject)
      : createHint("No variable lost a cause at any site."),
    collapsed.length > 0 &&
      dom.createCollapsible(
        `${collapsed.length} more`,
        createDifferenceList(collapsed, renderSubject),
      ),
  ];
  const renderShift = ({ variable, text }) => [createSelectionLink(variable, { variable }), text];
  return html`<h3>All sites</h3>
    <p class="hint">An arrow runs from a cause to its direct effect. A thicker line means more
      evidence, not a larger effect. Confounding can go undetected, so treat each arrow as a
      hypothesis. Select a line or a variable to learn more.</p>
    ${undecided_note !== "" && createSection("Undecided edges", html`<p>${undecided_note}</p>`)}
    ${sites.length > 1 && createSection("Interventions", interventionList)}
    ${shifts.length > 0 && createSection("Shifts", createSymbolList(shifts, renderShift))}`;
}

function renderSite({ name, summary, differences, note }, createSelectionLink) {
  const renderSubject = ({ variable }) => createSelectionLink(variable, { variable });
  const content =
    differences.length > 0
      ? createDifferenceList(differences, renderSubject)
      : createHint("No difference was found.");
  return html`<h3>${name}</h3><p>${summary}</p>
    ${createSection("What differs here", content, createHint(note))}`;
}

function renderVariable(view, { variable, site }, createSelectionLink) {
  const edges = getIncidentEdges(view, variable);
  const getState = (edge) => site?.edge_states[edge.index];
  const assessed = edges.filter((edge) => getState(edge) !== "unassessed");
  const unassessedCount = edges.length - assessed.length;
  const renderNeighbour = (edge) => [
    createSelectionLink(edge.cause === variable ? edge.effect : edge.cause, { edge }),
    html`<span class="hint"> ${edge.evidence}${view.state_suffixes[getState(edge)]}</span>`,
  ];
  const renderGroup = (title, kind, isMember = () => true) => {
    const members = assessed.filter((edge) => edge.kind === kind && isMember(edge));
    return members.length > 0 && createSection(title, dom.createList(members.map(renderNeighbour)));
  };
  const differences = (site ? [site] : view.sites).flatMap((s) => getDifferences(s, variable));
  const renderSubject = ({ site_index }) =>
    createSelectionLink(view.sites[site_index].name, { site: view.sites[site_index] });
  return [
    html`<h3>${site ? `${variable} at ${site.name}` : variable}</h3>`,
    edges.length === 0 && createHint("No edge joins this variable to another."),
    renderGroup("Direct causes", "directed", (edge) => edge.effect === variable),
    renderGroup("Direct effects", "directed", (edge) => edge.cause === variable),
    renderGroup("Adjacent, direction undecided", "undecided"),
    renderGroup("Shares a latent confounder with", "confounded"),
    unassessedCount > 0 &&
      createHint(
        `This site cannot assess ${formatCount(unassessedCount, "edge")} that other sites show.`,
      ),
    differences.length > 0 &&
      createSection("Where it differs", createDifferenceList(differences, renderSubject)),
  ];
}

function renderEdge(edge, site, renderEdgeActions) {
  const { name, reasons, explanation, facts, note, curve_note, curve } = edge;
  const curves = [createHint(curve_note), curve && renderCurves(curve, site?.name)];
  return html`<h3>${name}</h3>
    ${explanation ? html`<p>${explanation}</p>` : createSymbolList(reasons, ({ text }) => text)}
    ${renderEdgeActions?.(edge)}${dom.createFacts(facts)}${createHint(note)}
    ${curve_note && createSection("Fitted curves", curves)}`;
}
