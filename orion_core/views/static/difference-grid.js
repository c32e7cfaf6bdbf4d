// The table of variables by sites, which marks each difference from the global graph.

import { createSymbol } from "./components.js";
import * as dom from "./dom.js";
import { html } from "./dom.js";
import { renderLegendEntry } from "./graph-canvas.js";

/** Return the card for `view.grid`. A click on a difference calls `revealSelection(change)`. */
export function renderDifferenceGrid({ grid, sites }, revealSelection) {
  const container = html`<div class=${grid.is_compact ? "grid compact" : "grid"} />`;
  const filterCheckbox = dom.createCheckbox({ checked: grid.is_filtered, onchange: redrawGrid });

  function renderCell({ label, symbol, markers }, variable, site) {
    const attributes = { title: label, "aria-label": label };
    if (!markers)
      return html`<span class="no-difference" role="img" ...${attributes}>${symbol}</span>`;
    return dom.createButton(
      markers.map(
        (marker) => html`<span>${createSymbol(marker)}${!grid.is_compact && marker.label}</span>`,
      ),
      () => revealSelection({ site, variable, edge: null }),
      { class: markers[0].style, ...attributes },
    );
  }

  function redrawGrid() {
    const header = sites.map(({ name, size }) => [
      html`<span>${name}</span>`,
      !grid.is_compact && html`<small>${size}</small>`,
    ]);
    const rows = grid.rows
      .filter(({ cells }) => !filterCheckbox.checked || cells.some((cell) => cell.markers))
      .map(({ variable, cells }) => [
        variable,
        ...cells.map((cell, siteIndex) => renderCell(cell, variable, sites[siteIndex])),
      ]);
    const table = dom.createTable(["Variable", ...header], rows);
    dom.setChildren(container, rows.length > 0 ? table : dom.createHint("No variable differs."));
    dom.enableRovingFocus(container.querySelectorAll("button"));
  }

  redrawGrid();
  const content = html`
    <p class="hint">A variable that lost causes was probably intervened on there. A shifted one
      keeps its causes but behaves differently. Select a mark for the detail.</p>
    <div class="toolbar">
      <ul class="legend">
        ${grid.legend.map(renderLegendEntry)}
        ${grid.placeholders.map(({ symbol, label }) => html`<li><b>${symbol}</b>${label}</li>`)}
      </ul>
      ${dom.labelCheckbox(filterCheckbox, "Only variables that differ")}
    </div>`;
  return dom.createCard("Where sites differ", content, container);
}
