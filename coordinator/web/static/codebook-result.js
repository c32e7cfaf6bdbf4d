// The view of a codebook across sites.

import { renderFindings, renderTable } from "../view/components.js";
import { createCard, setChildren } from "../view/dom.js";

/** Draw the codebook view model `view` in `container`. */
export function renderResult(container, view, { formatHint }) {
  const findings = renderFindings(view.findings, formatHint);
  setChildren(container, findings, createCard("Variables", renderTable(view.table)));
}
