// The view of a search for the causes of one outcome.

import { renderFindings, renderInlineCode, renderTable } from "../view/components.js";
import { createCard, createHint, html, setChildren } from "../view/dom.js";
import { createStateBadge } from "./widgets.js";

/** Draw the causes view model `view` in `container`. */
export function renderResult(container, view, { createEffectButton, formatHint }) {
  const verdictCard = createCard(
    "Verdict",
    createStateBadge(view.verdict, view.verdict_label),
    html`<p class="verdict">${renderInlineCode(view.message)}</p>`,
    view.notes.map((note) => createHint(note)),
  );
  const createControl = (label, edge) => createEffectButton(edge, label);
  const cards = view.tables.map((table) =>
    createCard(table.title, renderTable(table, createControl)),
  );
  setChildren(container, verdictCard, cards, renderFindings(view.findings, formatHint));
}
