// A forest plot, built as a table with one chart per row so that it reflows and is accessible.

import * as charts from "../view/charts.js";
import { createChart, GUIDE_COLOUR, MARK_COLOUR, Plot } from "../view/charts.js";
import { createTable, html } from "../view/dom.js";

const FRAME = { width: 340, marginLeft: 16, marginRight: 16, marginTop: 0, marginBottom: 0 };
const ROW_HEIGHT = 28;
const DIAMOND_HALF_HEIGHT = 0.55;

/** Return the plot for one of the `forests` of an effect view model. */
export function renderForestPlot({ title, arms, is_ratio, limits, rows }) {
  const x = { type: is_ratio ? "log" : "linear", domain: limits, clamp: true, label: null };
  const renderRow = (row) => {
    const nullEffectLine = Plot.ruleX([is_ratio ? 1 : 0], { stroke: GUIDE_COLOUR });
    const chart = createChart(row.cells[0], {
      ...FRAME,
      height: ROW_HEIGHT,
      x: { ...x, axis: null },
      y: { domain: [-1, 1], axis: null },
      marks: [nullEffectLine, buildIntervalMarks(row, limits)],
    });
    return [row.name, ...arms.map((_, index) => row.counts[index] ?? ""), chart, ...row.cells];
  };
  const ticks = is_ratio ? charts.computeLogTicks(...limits) : 4;
  const axis = createChart(`The scale of the ${title.toLowerCase()}`, {
    ...FRAME,
    height: 26,
    marginBottom: 25,
    x: { ...x, line: true, ticks, tickFormat: charts.formatTick },
  });
  const header = ["Site", ...arms, "", `${title} (95% interval)`, "Weight"];
  const axisRow = ["", ...arms.map(() => ""), axis, "", ""];
  const table = createTable(header, [...rows.map(renderRow), axisRow]);
  const primaryIndex = rows.findIndex((row) => row.is_primary);
  table.querySelector("tbody").rows[primaryIndex].classList.add("primary-estimate");
  return html`<div class="forest">${table}</div>`;
}

/** Return a diamond for a pooled estimate, and otherwise a line with a square sized by weight. */
function buildIntervalMarks({ interval, weight, is_pooled, is_primary }, [left, right]) {
  if (!interval || (interval.low === null && interval.high === null)) return [];
  const { estimate } = interval;
  const [low, high] = [interval.low ?? -Infinity, interval.high ?? Infinity];
  if (is_pooled && estimate !== null && left <= low && high <= right)
    return Plot.line([low, estimate, high, estimate], {
      x: Number,
      y: [0, DIAMOND_HALF_HEIGHT, 0, -DIAMOND_HALF_HEIGHT],
      curve: "linear-closed",
      stroke: MARK_COLOUR,
      strokeWidth: 1,
      fill: is_primary ? MARK_COLOUR : "white",
    });
  const line = Plot.line([Math.max(low, left), Math.min(high, right)], {
    x: Number,
    y: [0, 0],
    stroke: MARK_COLOUR,
    strokeWidth: 1.3,
    markerStart: low < left ? "arrow-reverse" : null,
    markerEnd: high > right ? "arrow" : null,
  });
  const square = { symbol: "square", fill: MARK_COLOUR, r: 2.5 + 7 * Math.sqrt(weight ?? 0) };
  return [line, estimate === null ? null : Plot.dot([[estimate, 0]], square)];
}
