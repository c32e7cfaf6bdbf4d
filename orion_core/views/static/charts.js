// Shared chart setup: Observable Plot, the line style of each site, and axis ticks and labels.

import "./vendor/d3.js";
import "./vendor/plot.js";

export const { Plot, d3 } = globalThis;
export const MARK_COLOUR = "var(--mark)";
export const GUIDE_COLOUR = "var(--border)";

// Okabe and Ito's palette comes first. Seven colours and six dashes distinguish 42 sites.
const SITE_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#b0519a", "#c98a00", "#45a5dd", "#7a6a58"];
const SITE_DASHES = [null, "7 3", "2 3", "9 3 2 3", "4 4", "13 3"];
const MAX_LABEL_WIDTH = 130;
const textContext = document.createElement("canvas").getContext("2d");

/** Return the stroke of the site at `siteIndex` in the result, which is the same in every chart. */
export const getSiteStyle = (siteIndex) => ({
  stroke: SITE_COLOURS[siteIndex % SITE_COLOURS.length],
  strokeDasharray: SITE_DASHES[siteIndex % SITE_DASHES.length],
});

/** Return a chart for Plot's `options`. Callers add titles as HTML, which wraps unlike SVG text. */
export function createChart(description, options) {
  const chart = Plot.plot({ className: "chart", ariaLabel: description, ...options });
  // The Content Security Policy forbids inline styles, so result.css holds Plot's rules.
  chart.querySelector("style").remove();
  chart.setAttribute("role", "img");
  return chart;
}

export const formatTick = (value) =>
  value.toLocaleString("en", {
    notation: Math.abs(value) < 1e5 ? "standard" : "compact",
    maximumSignificantDigits: 5,
  });

/** Return a few round ticks for a logarithmic axis, where D3 gives too many or too few. */
export function computeLogTicks(low, high) {
  if (high / low < 5) return d3.ticks(low, high, 4);
  const decadeCount = Math.log10(high / low);
  const mantissas = decadeCount < 2 ? [1, 2, 5] : decadeCount < 3.2 ? [1, 3] : [1];
  return d3
    .range(Math.floor(Math.log10(low)), Math.log10(high), Math.ceil(decadeCount / 6))
    .flatMap((exponent) => mantissas.map((mantissa) => mantissa * 10 ** exponent))
    .filter((tick) => low <= tick && tick <= high);
}

function measureLabel(text) {
  textContext.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  return textContext.measureText(text).width;
}

/** Split `label` into lines of at most MAX_LABEL_WIDTH pixels, inside a word if necessary. */
function wrapLabel(label) {
  const lines = [""];
  for (const word of label.split(/(?<=[\s_/-])/))
    for (const segment of measureLabel(word) <= MAX_LABEL_WIDTH ? [word] : word) {
      if (measureLabel(lines.at(-1) + segment) > MAX_LABEL_WIDTH) lines.push("");
      lines[lines.length - 1] += segment;
    }
  return lines;
}

/** Return Plot's size and y-axis options for a chart with one row for each of `labels`. */
export function computeRowLayout(labels, minRowHeight = 24) {
  const wrappedLabels = labels.map(wrapLabel);
  const maxLineCount = d3.max(wrappedLabels, (lines) => lines.length);
  return {
    height: 34 + Math.max(minRowHeight, 10 + 12 * maxLineCount) * labels.length,
    marginTop: 4,
    marginBottom: 26,
    marginLeft: 14 + d3.max(wrappedLabels.flat(), measureLabel),
    y: {
      domain: [-0.5, labels.length - 0.5],
      reverse: true,
      ticks: [...labels.keys()],
      tickFormat: (index) => wrappedLabels[index].join("\n"),
      tickSize: 0,
      label: null,
    },
  };
}
