// Elements for the parts that view models share: symbols, tables and findings.

import { createCard, createCollapsible, createHint, createTable, html, svg } from "./dom.js";

const BAR_WIDTH = 72;
// A backtick inside a word is part of a name, as in "patient`s age", and delimits no code.
const INLINE_CODE_PATTERN = /(?<![^\s(])`([^`]+)`(?![^\s.,;:)])/;

export const createSymbol = ({ symbol, style }) =>
  html`<span class="symbol ${style}" aria-hidden="true">${symbol}</span>`;

/** Split `text` into strings and a code element for each span in backticks. */
export const renderInlineCode = (text) =>
  text
    .split(INLINE_CODE_PATTERN)
    .map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

/** Return a horizontal bar that is filled to `fraction`, from 0 to 1. */
const createBar = (fraction) =>
  svg`<svg class="bar" width=${BAR_WIDTH} height="8" aria-hidden="true">
    <rect width=${BAR_WIDTH} height="8" rx="4" />
    <rect width=${BAR_WIDTH * fraction} height="8" rx="4" />
  </svg>`;

/**
 * Return the note and the table of a view model. A cell is a string, a bar `{ text, fraction }`,
 * or an action `{ text, target }`, for which `createControl(text, target)` returns the element.
 */
export function renderTable({ note, header, rows }, createControl) {
  const renderCell = (cell) => {
    if (typeof cell === "string") return cell;
    if ("target" in cell) return createControl(cell.text, cell.target);
    return html`<span class="nowrap">${createBar(cell.fraction)}${cell.text}</span>`;
  };
  const cells = rows.map((row) => row.map(renderCell));
  return [createHint(note), createTable(header, cells)];
}

/** Return the card of data findings. `formatHint(hint, options)` adds the settings to a hint. */
export function renderFindings(groups, formatHint = (hint) => hint) {
  const renderFinding = ({ sites, message, hint, options }) =>
    html`<div class="finding">
      <b>${sites}</b><p>${renderInlineCode(message)}</p>
      ${createHint(renderInlineCode(formatHint(hint, options)))}
    </div>`;
  const content = groups.map(({ visible, collapsed }) => [
    visible.map(renderFinding),
    collapsed.length > 0 &&
      createCollapsible(`${collapsed.length} more of this kind`, collapsed.map(renderFinding)),
  ]);
  const placeholder = createHint("The checks found no problems in the tables.");
  return createCard("Data findings", groups.length > 0 ? content : placeholder);
}
