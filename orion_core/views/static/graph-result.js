// The view of a discovered graph, which the report and the coordinator's page share.

import { renderFindings, renderTable } from "./components.js";
import { renderDetails } from "./details-panel.js";
import { renderDifferenceGrid } from "./difference-grid.js";
import * as dom from "./dom.js";
import { html } from "./dom.js";
import { GraphCanvas } from "./graph-canvas.js";

/**
 * Draw the graph view model `view` in `container`, which must be in the document for sizing.
 * The optional `hooks` are `renderEdgeActions(edge)`, `onSelection(selection)` and `formatHint`.
 */
export function renderResult(container, view, hooks = {}) {
  const selection = readSelectionFromUrl(view);
  const canvas = new GraphCanvas(view, updateSelection);
  const panel = html`<aside class="details" aria-label="Details" aria-live="polite"
    tabindex="-1" />`;
  const siteNames = view.sites.map(({ name }) => name);
  const siteSelect = createPicker("All sites", siteNames, (index) =>
    updateSelection({ site: view.sites[index] ?? null }),
  );
  const variableSelect = createPicker("All variables", view.variables, (index) =>
    updateSelection({ variable: view.variables[index] ?? null, edge: null }),
  );
  const neighbourhoodCheckbox = dom.createCheckbox({
    checked: selection.isNeighbourhoodOnly,
    onchange: ({ target }) => updateSelection({ isNeighbourhoodOnly: target.checked }),
  });
  const graphCard = dom.createCard(
    "Graph",
    html`<div class="toolbar">
      ${dom.createField("Site", siteSelect)}${dom.createField("Variable", variableSelect)}
      ${dom.labelCheckbox(neighbourhoodCheckbox, "Only its neighbours")}
    </div>
    <div class="explorer">${canvas.element}${panel}</div>`,
  );
  graphCard.addEventListener("keydown", ({ key }) => key === "Escape" && canvas.clearSelection());

  function updateSelection(change) {
    const { site, variable, edge } = Object.assign(selection, change);
    const focusedElement = document.activeElement;
    siteSelect.selectedIndex = view.sites.indexOf(site) + 1;
    variableSelect.selectedIndex = view.variables.indexOf(variable) + 1;
    neighbourhoodCheckbox.disabled = variable === null;
    const selectedElement = canvas.renderSelection(selection);
    const details = renderDetails(view, selection, updateSelection, hooks.renderEdgeActions);
    dom.setChildren(panel, details).scrollTo(0, 0);
    dom.enableRovingFocus(panel.querySelectorAll("li button.link"));
    panel.classList.toggle("open", edge !== null || variable !== null);
    writeSelectionToUrl(selection);
    hooks.onSelection?.(selection);
    if (selectedElement) scrollAbovePanel(selectedElement, panel);
    // If the redraw removed the focused link, keyboard focus would restart at the top of the page.
    if (!focusedElement.isConnected && document.activeElement === document.body)
      panel.focus({ preventScroll: true });
  }

  function revealSelection(change) {
    graphCard.scrollIntoView();
    updateSelection(change);
    panel.focus({ preventScroll: true });
  }

  const cards = [
    view.sites.length > 1 && renderDifferenceGrid(view, revealSelection),
    renderEdgeCard(view, revealSelection),
    renderFindings(view.findings, hooks.formatHint),
  ].filter(Boolean);
  const overview = html`<div class="overview">
    ${dom.createFacts(view.totals, "totals")}
    <div class="contents" role="group" aria-label="On this page">${cards.map(createCardLink)}</div>
  </div>`;
  dom.setChildren(container, overview, graphCard, cards);
  const needsCentre = view.initial_variable !== null && selection.variable === null;
  updateSelection(needsCentre ? { variable: selection.edge?.cause ?? view.initial_variable } : {});
}

/** Return a select element that calls `onPick` with an index into `names`, or -1 for all. */
function createPicker(allLabel, names, onPick) {
  const choices = [["", allLabel], ...names.map((name) => [name, name])];
  return dom.createSelect(choices, "", {
    onchange: ({ target }) => onPick(target.selectedIndex - 1),
  });
}

const createCardLink = (card) =>
  dom.createLink(card.ariaLabel, () => {
    card.scrollIntoView();
    card.focus({ preventScroll: true });
  });

/** Return the card that lists the edges, or null if there are none. */
function renderEdgeCard({ edges, edge_tables, weak_edges }, revealSelection) {
  if (edges.length + weak_edges.length === 0) return null;
  const createEdgeLink = (name, index) =>
    dom.createLink(name, () => revealSelection({ edge: edges[index], variable: null }));
  const tables = edge_tables.map((table) => [
    table.title && html`<h3>${table.title}</h3>`,
    renderTable(table, createEdgeLink),
  ]);
  const weakEdgeList = html`<h3>Weak edges</h3>
    <p class="hint">These are significant, but too weak to enter the graph.</p>
    ${dom.createList(weak_edges, "chips")}`;
  const card = dom.createCard("Edges", tables, weak_edges.length > 0 && weakEdgeList);
  dom.enableRovingFocus(card.querySelectorAll("button"));
  return card;
}

/** Scroll the page so that `panel`, a bottom sheet on narrow screens, does not cover `element`. */
function scrollAbovePanel(element, panel) {
  if (getComputedStyle(panel).position !== "fixed") return;
  const { top, bottom } = element.getBoundingClientRect();
  const panelTop = panel.getBoundingClientRect().top;
  if (top < 0 || bottom > panelTop) scrollBy(0, (top + bottom - panelTop) / 2);
}

/** Return the selection in the URL fragment. Names that `view` does not have are ignored. */
function readSelectionFromUrl(view) {
  const query = new URLSearchParams(location.hash.split("?")[1]);
  const [cause, effect] = query.getAll("edge");
  return {
    site: view.sites.find(({ name }) => name === query.get("site")) ?? null,
    variable: view.variables.find((name) => name === query.get("variable")) ?? null,
    edge: view.edges.find((edge) => edge.cause === cause && edge.effect === effect) ?? null,
    isNeighbourhoodOnly: query.has("near") ? query.get("near") === "true" : view.is_large,
  };
}

/** Store the selection in the URL fragment, so that a reload or a shared link restores it. */
function writeSelectionToUrl({ site, variable, edge, isNeighbourhoodOnly }) {
  const query = new URLSearchParams(site ? { site: site.name } : {});
  if (variable !== null) {
    query.append("variable", variable);
    query.append("near", isNeighbourhoodOnly);
  }
  for (const name of edge ? [edge.cause, edge.effect] : []) query.append("edge", name);
  const [path] = location.hash.split("?");
  const url = query.size > 0 ? `${path || "#"}?${query}` : path || location.href.split("#")[0];
  history.replaceState(null, "", url);
}
