// The chart of an edge's response curve: the pooled fit with its band, and the sites' own.

import * as charts from "./charts.js";
import * as dom from "./dom.js";
import { html, svg } from "./dom.js";
import { formatNumber } from "./format.js";

const { Plot, d3 } = charts;
const [CHART_WIDTH, CHART_HEIGHT] = [380, 250];
const MAX_SITES_PER_TABLE = 4;
// A logarithmic axis is harder to read, so it is the default only if it enlarges the median curve
// by this factor.
const MIN_LOG_AXIS_GAIN = 1.5;

/** Return the figure for the view model `curve`, with the series of `siteName` highlighted. */
export function renderCurves(curve, siteName) {
  const allSeries = listSeries(curve).map((series) => ({
    ...series,
    points: series.values.map((y, index) => {
      const [low, high] = [series.low?.[index], series.high?.[index]];
      return { series, index, x: curve.grid[index], y, low, high };
    }),
  }));
  let highlighted = allSeries.find((series) => !isPooled(series) && series.site === siteName);
  const chartContainer = html`<div />`;
  const logToggles = [
    curve.categories ? null : createLogToggle(allSeries, "x", curve.cause, redrawChart),
    curve.is_probability ? null : createLogToggle(allSeries, "y", curve.effect, redrawChart),
  ];
  const legendButtons = allSeries.map((series) =>
    dom.createButton([createSwatch(series), series.label], () => {
      highlighted = highlighted === series ? undefined : series;
      redrawChart();
    }),
  );

  function redrawChart() {
    const [isLogX, isLogY] = logToggles.map((toggle) => toggle?.querySelector("input").checked);
    const plotSeries = curve.categories ? plotCategories : plotLines;
    dom.setChildren(chartContainer, plotSeries(curve, allSeries, { highlighted, isLogX, isLogY }));
    for (const [index, button] of legendButtons.entries())
      button.ariaPressed = allSeries[index] === highlighted;
  }

  dom.enableRovingFocus(legendButtons);
  redrawChart();
  return html`<figure class="curves">
    <figcaption>${curve.title}</figcaption>${chartContainer}
    ${!curve.categories && html`<p class="axis-title">${curve.cause}</p>`}
    ${curve.unit_notes.map((note) => dom.createHint(note))}
    <div class="legend" role="group" aria-label="Highlight a site">${legendButtons}</div>
    <div class="legend">${logToggles}</div>
    ${dom.createHint(curve.omitted_note)}
    <details><summary>The curves as numbers</summary>${createValueTables(curve)}</details>
  </figure>`;
}

/** Return the pooled series, if there is one, and then those of the sites. */
function listSeries({ pooled, series }) {
  const label = "All sites, with 95% limits";
  return pooled ? [{ ...pooled, site: "All sites", label }, ...series] : series;
}

const isPooled = (series) => series.site_index === undefined;

const getSeriesStyle = (series) =>
  isPooled(series) ? { stroke: charts.MARK_COLOUR } : charts.getSiteStyle(series.site_index);

function createSwatch(series) {
  const { stroke, strokeDasharray } = getSeriesStyle(series);
  return svg`<svg width="26" height="10" aria-hidden="true">
    <path d="M0 5H26" stroke=${stroke} stroke-width="2.4" stroke-dasharray=${strokeDasharray} />
  </svg>`;
}

const getReleasedPoints = ({ points }) => points.filter(({ y }) => y !== null);

/** Return the extent of `points` along "x" or "y". The latter includes their limits. */
const getExtent = (points, axis) =>
  d3.extent(points.flatMap(({ x, y, low, high }) => (axis === "x" ? x : [y, low, high])));

/** Return a checkbox for a log `axis`, or null unless its values are positive and span 3-fold. */
function createLogToggle(allSeries, axis, variable, onchange) {
  const extents = allSeries.map((series) => getExtent(getReleasedPoints(series), axis));
  const [low, high] = d3.extent(extents.flat());
  if (low <= 0 || high < 3 * low) return null;
  const computeMedianSpan = (scale) =>
    extents
      .map(([start, end]) => (scale(end) - scale(start)) / (scale(high) - scale(low)))
      .sort(d3.ascending)[Math.floor((extents.length - 1) / 2)];
  const checked = computeMedianSpan(Math.log) > MIN_LOG_AXIS_GAIN * computeMedianSpan(Number);
  return dom.labelCheckbox(dom.createCheckbox({ checked, onchange }), `Log axis for ${variable}`);
}

/** Return Plot's scale options. The domain covers the released points, not the whole grid. */
function buildScale([low, high], isLog, isProbability = false) {
  // A probability axis includes 0 or 100%, so that a small change looks small.
  const probabilityDomain = low > 0.5 && low < 1 ? [low, 1] : [0, high || 1];
  return {
    domain: isProbability ? probabilityDomain : [low, high],
    label: null,
    grid: true,
    inset: 6,
    tickSize: 0,
    ticks: 5,
    tickFormat: isProbability ? (tick) => `${charts.formatTick(100 * tick)}%` : charts.formatTick,
    ...(isLog && { type: "log", ticks: charts.computeLogTicks(low, high) }),
  };
}

/** Return the marks that `createMark(series, styles)` gives, the highlighted or pooled one on top. */
function buildSeriesMarks(allSeries, highlighted, position, createMark) {
  const sorted = d3.sort(allSeries, (series) => 2 * (series === highlighted) + isPooled(series));
  const siteWidth = allSeries.some(isPooled) ? 1.3 : 1.9;
  return sorted.map((series) => {
    const isHighlighted = series === highlighted;
    const line = {
      ...position,
      ...getSeriesStyle(series),
      className: isPooled(series) ? "pooled" : "series",
      ariaLabel: () => series.site,
      strokeWidth: isHighlighted || isPooled(series) ? 3.2 : siteWidth,
      opacity: highlighted && !isHighlighted ? 0.45 : 1,
    };
    const dot = { ...line, fill: line.stroke, stroke: null, r: isHighlighted ? 4.5 : 3.2 };
    return createMark(series, { line, dot });
  });
}

function buildTooltip(curve, points, position) {
  const formatPoint = ({ series, index }) =>
    `${series.site}\n${curve.point_labels[index]}: ${formatCell(curve, series, index)}`;
  return Plot.tip(points, Plot.pointer({ ...position, title: formatPoint }));
}

/** Return the line chart for a continuous cause. */
function plotLines(curve, allSeries, { highlighted, isLogX, isLogY }) {
  const points = allSeries.flatMap(getReleasedPoints);
  const position = { x: "x", y: "y" };
  const yExtent = getExtent(points, "y");
  const y = buildScale(yExtent, isLogY, curve.is_probability);
  const maxTickLength = d3.max(yExtent, (end) => y.tickFormat(Number(end.toPrecision(3))).length);
  const marks = buildSeriesMarks(allSeries, highlighted, position, (series, { line, dot }) =>
    getReleasedPoints(series).length > 1
      ? Plot.line(series.points, line)
      : Plot.dot(series.points, dot),
  );
  const band = { x: "x", y1: "low", y2: "high", fill: charts.MARK_COLOUR, fillOpacity: 0.18 };
  const bands = allSeries.filter(isPooled).map((series) => Plot.areaY(series.points, band));
  return charts.createChart(`${curve.effect} against ${curve.cause}`, {
    width: CHART_WIDTH,
    height: CHART_HEIGHT,
    marginTop: 8,
    marginBottom: 22,
    marginLeft: 22 + 7 * maxTickLength,
    x: buildScale(getExtent(points, "x"), isLogX),
    y,
    marks: [bands, marks, buildTooltip(curve, points, position)],
  });
}

/** Return the dot chart for a categorical cause: one row per level, with the sites in order. */
function plotCategories(curve, allSeries, { highlighted, isLogY }) {
  const points = allSeries.flatMap(getReleasedPoints);
  const levels = d3.sort(new Set(points.map(({ index }) => index)));
  const getOffset = ({ site_index }) =>
    (allSeries.findIndex((series) => series.site_index === site_index) + 0.5) / allSeries.length -
    0.5;
  const position = {
    x: "y",
    y: ({ series, index }) => levels.indexOf(index) + 0.7 * getOffset(series),
  };
  const limits = { y: position.y, x1: "low", x2: "high" };
  const marks = buildSeriesMarks(allSeries, highlighted, position, (series, { line, dot }) => [
    isPooled(series)
      ? Plot.ruleY(getReleasedPoints(series), { ...limits, stroke: line.stroke, strokeWidth: 2 })
      : Plot.line(getReleasedPoints(series), { ...line, className: null, strokeWidth: 1.2 }),
    Plot.dot(getReleasedPoints(series), dot),
  ]);
  const labels = levels.map((index) => curve.categories[index]);
  const minRowHeight = Math.min(30 + 4 * allSeries.length, Math.max(30, 320 / levels.length));
  const x = buildScale(getExtent(points, "y"), isLogY, curve.is_probability);
  const separators = Plot.ruleY(d3.range(0.5, levels.length - 1), { strokeOpacity: 0.25 });
  return charts.createChart(`${curve.effect} for each ${curve.cause}`, {
    width: CHART_WIDTH,
    ...charts.computeRowLayout(labels, minRowHeight),
    x: isLogY ? x : { ...x, ticks: 4 },
    marks: [separators, marks, buildTooltip(curve, points, position)],
  });
}

function formatResponse(curve, value) {
  if (value === null) return "–";
  return curve.is_probability ? `${(100 * value).toFixed(1)}%` : formatNumber(value);
}

/** Return the value of `series` at `index`, with its limits if it has them. */
function formatCell(curve, { values, low, high }, index) {
  const [value, ...limits] = [values, low, high].map((v) => v && formatResponse(curve, v[index]));
  return low && values[index] !== null ? `${value} (${limits.join(" to ")})` : value;
}

/** Return the curve values as tables that are narrow enough to print. */
function createValueTables(curve) {
  const siteGroups = d3
    .range(0, curve.series.length, MAX_SITES_PER_TABLE)
    .map((start) => curve.series.slice(start, start + MAX_SITES_PER_TABLE));
  const pooled = listSeries(curve).filter(isPooled);
  return [pooled, ...siteGroups]
    .filter((columns) => columns.length > 0)
    .map((columns) => {
      const rows = [...curve.point_labels.entries()]
        .filter(([index]) => columns.some(({ values }) => values[index] !== null))
        .map(([index, label]) => [label, ...columns.map((s) => formatCell(curve, s, index))]);
      return dom.createTable([curve.cause, ...columns.map(({ site }) => site)], rows);
    });
}
