// The interactive graph, styled for the selected site, variable and edge.

import { createSymbol } from "./components.js";
import { createHint, createLink, enableRovingFocus, html, setChildren, svg } from "./dom.js";
import { formatCount } from "./format.js";
import { computeLineWidth, getEndpoints, layOutGraph, MIN_LEGIBLE_SCALE } from "./graph-layout.js";
import { Viewport } from "./viewport.js";

const DENSE_GRAPH_EDGE_COUNT = 80;
const OVERFLOW_HINT =
  "The graph exceeds the frame. Drag or scroll it, or select a variable to see its neighbours.";

export const getIncidentEdges = (view, variable) =>
  view.edges.filter(({ cause, effect }) => cause === variable || effect === variable);

/** Return the differences of `variable` at `site`, most severe first, or none if `site` is null. */
export const getDifferences = (site, variable) =>
  site?.differences.filter((difference) => difference.variable === variable) ?? [];

export class GraphCanvas {
  #drawings = new Map();
  #caption = createHint();
  #legend = html`<ul class="legend" aria-label="Key" />`;
  #isolatedList = html`<p class="isolated" />`;

  /** `updateSelection(change)` is called when the user selects or clears a node or an edge. */
  constructor(view, updateSelection) {
    this.view = view;
    this.updateSelection = updateSelection;
    this.clearSelection = () => updateSelection({ variable: null, edge: null });
    this.viewport = new Viewport(this.clearSelection);
    const content =
      view.edges.length > 0
        ? [this.viewport.frame, this.viewport.controls, this.#caption, this.#legend]
        : html`<p class="empty">No variable was found to affect another.</p>`;
    this.element = html`<div class="graph">${content}${this.#isolatedList}</div>`;
  }

  /** Redraw for `selection`, and return the element that it selects, if any. */
  renderSelection(selection) {
    const { view, viewport } = this;
    const { site, variable, edge, isNeighbourhoodOnly } = selection;
    this.#renderIsolatedVariables(site);
    if (view.edges.length === 0) return null;
    const centre = isNeighbourhoodOnly && !view.isolated.includes(variable) ? variable : null;
    const drawing = this.#getDrawing(centre);
    if (drawing !== viewport.drawing) {
      const hadFocus = viewport.frame.contains(document.activeElement);
      viewport.setDrawing(drawing);
      if (hadFocus) drawing.nodeElements.get(centre)?.focus();
    }
    this.#applyStyles(drawing, selection);
    const selectedElement =
      drawing.edgeElements.get(edge) ??
      drawing.nodeElements.get(variable ?? site?.differences[0]?.variable);
    if (selectedElement) viewport.revealElement(selectedElement);
    this.#renderCaption(centre, drawing.edgeElements.size);
    setChildren(this.#legend, [...view.legend, ...(site?.legend ?? [])].map(renderLegendEntry));
    return selectedElement;
  }

  #renderIsolatedVariables(site) {
    const links = this.view.isolated.map((variable) => {
      const label = [getDifferences(site, variable).slice(0, 1).map(createSymbol), variable];
      return createLink(label, () => this.updateSelection({ variable, edge: null }));
    });
    enableRovingFocus(links);
    setChildren(this.#isolatedList, links.length > 0 && ["Without edges:", links]);
  }

  #renderCaption(centre, edgeCount) {
    const counts = `${formatCount(edgeCount, "edge")} of ${this.view.edges.length}`;
    const link = createLink("Show the whole graph", this.clearSelection);
    if (centre !== null)
      setChildren(this.#caption, `${centre} and its neighbours: ${counts}. `, link);
    else setChildren(this.#caption, this.viewport.fitScale < MIN_LEGIBLE_SCALE && OVERFLOW_HINT);
  }

  /**
   * Return the cached drawing of the neighbourhood of `centre`, or of the whole graph for null.
   * All sites share a drawing, so that nodes do not move when the user compares sites.
   */
  #getDrawing(centre) {
    if (!this.#drawings.has(centre)) {
      const { view } = this;
      const variables = getEndpoints(centre === null ? view.edges : getIncidentEdges(view, centre));
      const edges = view.edges.filter((e) => variables.has(e.cause) && variables.has(e.effect));
      this.#drawings.set(centre, this.#addInteraction(layOutGraph(edges, this.viewport.bounds)));
    }
    return this.#drawings.get(centre);
  }

  /** Make each node and edge a button. In keyboard order, a node precedes its outgoing edges. */
  #addInteraction(drawing) {
    const { image, nodeElements, edgeElements } = drawing;
    const changes = new Map();
    for (const [variable, nodeElement] of nodeElements) {
      changes.set(nodeElement, { variable, edge: null });
      for (const [edge, edgeElement] of edgeElements)
        if (edge.cause === variable) changes.set(edgeElement, { edge });
    }
    for (const [element, change] of changes) {
      element.setAttribute("role", "button");
      element.prepend(svg`<title />`);
      element.addEventListener("click", () => this.updateSelection(change));
      element.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        this.updateSelection(change);
      });
    }
    enableRovingFocus(changes.keys());
    image.classList.toggle("dense", edgeElements.size > DENSE_GRAPH_EDGE_COUNT);
    image.setAttribute("role", "group");
    image.setAttribute("aria-label", "Variables and edges. Arrow keys move, Enter selects.");
    return drawing;
  }

  #applyStyles({ nodeElements, edgeElements }, { site, variable, edge: selectedEdge }) {
    const highlighted = selectedEdge ? [selectedEdge] : getIncidentEdges(this.view, variable);
    const endpoints = getEndpoints(highlighted);
    const dimClass = !selectedEdge && highlighted.length > 0 && "dimmed";
    for (const [name, element] of nodeElements) {
      const [difference] = getDifferences(site, name);
      const label = difference ? `${name}: ${difference.label}` : name;
      const classes = ["node", difference?.style, !endpoints.has(name) && dimClass];
      element.querySelector(".badge text").textContent = difference?.symbol ?? "";
      setElementState(element, label, !selectedEdge && name === variable, classes);
    }
    for (const [edge, element] of edgeElements) {
      const state = site?.edge_states[edge.index];
      const label = edge.description + (this.view.state_suffixes[state] ?? "");
      const emphasis = highlighted.includes(edge) ? "highlighted" : dimClass;
      setElementState(element, label, edge === selectedEdge, ["edge", edge.kind, state, emphasis]);
    }
  }
}

function setElementState(element, label, isSelected, classes) {
  element.querySelector("title").textContent = label;
  element.setAttribute("aria-label", label);
  element.setAttribute("aria-pressed", isSelected);
  element.setAttribute("class", classes.filter(Boolean).join(" "));
}

/** Return the list item for a legend entry, which has either a `symbol` or a line style. */
export function renderLegendEntry({ label, symbol, style, strength = 0.4 }) {
  const line = svg`<svg class="sample ${style}" width="28" height="10" aria-hidden="true">
    <path class="line" d="M0 5H28" stroke-width=${computeLineWidth(strength)} />
  </svg>`;
  return html`<li>${symbol ? createSymbol({ symbol, style }) : line}${label}</li>`;
}
