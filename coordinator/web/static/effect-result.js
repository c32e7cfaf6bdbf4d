// The view of an estimated effect: cautions, estimates, forest plots and diagnostic tables.

import * as charts from "../view/charts.js";
import { computeRowLayout, createChart, GUIDE_COLOUR, MARK_COLOUR, Plot } from "../view/charts.js";
import { renderFindings, renderInlineCode } from "../view/components.js";
import * as dom from "../view/dom.js";
import { html } from "../view/dom.js";
import { renderForestPlot } from "./forest-plot.js";

/** Draw the effect view model `view` in `container`. */
export function renderResult(container, view, { formatHint }) {
  const renderHint = (text, options) => renderInlineCode(formatHint(text, options));
  const renderCaution = ({ text, options }) =>
    html`<p class="notice" role="note"><b>Caution. </b>${renderHint(text, options)}</p>`;
  const renderTable = ({ header, rows, note, options, is_prose }) =>
    html`<div class=${is_prose ? "prose-table" : "numeric-table"}>
      ${dom.createTable(header, rows)}${dom.createHint(renderHint(note, options))}
    </div>`;
  const renderTableCard = (table) => dom.createCard(table.title, renderTable(table));
  const renderForest = (forest) => [renderForestPlot(forest), dom.createHint(forest.note)];
  const renderBaseline = ({ table, balance }) =>
    html`<div class="two-columns">${renderTable(table)}${balance && renderLovePlot(balance)}</div>`;
  const summary = html`<p class="verdict">${view.estimand}</p>${view.cautions.map(renderCaution)}
    ${dom.createFacts(view.totals, "totals")}${dom.createHint(view.note)}`;
  dom.setChildren(
    container,
    dom.createCard("Estimate", summary),
    view.dose_response && dom.createCard("Dose-response", renderDoseResponse(view.dose_response)),
    createSwitcherCard("Forest plot", "Measure", view.forests, renderForest),
    createSwitcherCard("Cumulative incidence", "Curves", view.curves, renderRiskCurves),
    html`<div class="tiles">${view.narrow_tables.map(renderTableCard)}</div>`,
    createSwitcherCard("Table 1", "Site", view.baselines, renderBaseline),
    view.wide_tables.map(renderTableCard),
    renderFindings(view.findings, formatHint),
  );
}

/** Return a card that shows one of `items`, which have `title` and `is_default`. Null if none. */
function createSwitcherCard(title, label, items, renderItem) {
  if (items.length === 0) return null;
  if (items.length === 1) return dom.createCard(title, renderItem(items[0]));
  const content = html`<div />`;
  const showItem = () => dom.setChildren(content, renderItem(items[select.selectedIndex]));
  const choices = items.map((item) => [item.title, item.title]);
  const defaultTitle = items.find((item) => item.is_default)?.title;
  const select = dom.createSelect(choices, defaultTitle, { onchange: showItem });
  const toolbar = html`<div class="toolbar">${dom.createField(label, select)}</div>`;
  return dom.createCard(title, toolbar, showItem());
}

/** Return the effect of each dose against the reference dose, with its confidence band. */
function renderDoseResponse({ title, axis_title, is_ratio, note, points }) {
  const limits = charts.d3.extent(points.flatMap(({ low, high }) => [low, high]));
  const ticks = is_ratio ? charts.computeLogTicks(...limits) : 5;
  const axis = { label: null, inset: 6, tickFormat: charts.formatTick };
  const line = { x: "dose", curve: "monotone-x" };
  const chart = createChart(points.map(({ description }) => description).join("; "), {
    width: 560,
    height: 280,
    marginLeft: 56,
    x: { ...axis, ticks: 6 },
    y: { ...axis, type: is_ratio ? "log" : "linear", ticks, grid: true },
    marks: [
      Plot.ruleY([is_ratio ? 1 : 0], { stroke: GUIDE_COLOUR }),
      Plot.areaY(points, { ...line, y1: "low", y2: "high", fill: MARK_COLOUR, fillOpacity: 0.15 }),
      Plot.line(points, { ...line, y: "estimate", stroke: MARK_COLOUR }),
      Plot.dot(points, { x: "dose", y: "estimate", fill: MARK_COLOUR, r: 3, title: "description" }),
    ],
  });
  return html`<figure class="curves">
    <figcaption>${title}</figcaption>${chart}
    <p class="axis-title">${axis_title}</p>${dom.createHint(note)}
  </figure>`;
}

/** Return each arm's cumulative incidence as a step function with its confidence band. */
function renderRiskCurves({ title, axis_title, note, arms }) {
  const marks = arms.flatMap(({ label, times, risk, low, high }, index) => {
    const [style, step] = [charts.getSiteStyle(index), { x: times, curve: "step-after" }];
    const end = { x: times.slice(-1), y: risk.slice(-1) };
    return [
      Plot.areaY(times, { ...step, y1: low, y2: high, fill: style.stroke, fillOpacity: 0.15 }),
      Plot.line(times, { ...step, y: risk, ...style }),
      Plot.text([label], { ...end, fill: style.stroke, textAnchor: "end", dy: -10 }),
    ];
  });
  const chart = createChart(`${title} cumulative incidence by arm`, {
    width: 560,
    height: 280,
    marginLeft: 56,
    x: { label: null, ticks: 6, tickFormat: charts.formatTick },
    y: { label: null, zero: true, grid: true, tickFormat: (y) => `${charts.formatTick(100 * y)}%` },
    marks,
  });
  return html`<figure class="curves">
    ${chart}<p class="axis-title">${axis_title}</p>${dom.createHint(note)}
  </figure>`;
}

/** Return a Love plot: each confounder's imbalance between the arms, before and after weighting. */
function renderLovePlot({ title, axis_title, note, threshold, rows }) {
  const y = [...rows.keys()];
  const maxImbalance = Math.max(2 * threshold, ...rows.flatMap((row) => [row.before, row.after]));
  const chart = createChart(rows.map(({ description }) => description).join("; "), {
    width: 400,
    ...computeRowLayout(rows.map(({ variable }) => variable)),
    x: { domain: [0, maxImbalance], inset: 8, ticks: 5, grid: true, label: null },
    marks: [
      Plot.ruleX([threshold], { stroke: GUIDE_COLOUR, strokeDasharray: "4 3" }),
      Plot.link(rows, { x1: "before", x2: "after", y, stroke: GUIDE_COLOUR }),
      Plot.dot(rows, {
        x: "before",
        y,
        stroke: MARK_COLOUR,
        fill: "white",
        r: 4,
        title: "description",
      }),
      Plot.dot(rows, { x: "after", y, fill: MARK_COLOUR, r: 4, title: "description" }),
    ],
  });
  return html`<figure class="curves">
    <figcaption>${title}</figcaption>${chart}
    <p class="axis-title">${axis_title}</p>${dom.createHint(note)}
  </figure>`;
}
