// Graph layout by Graphviz. It receives only indices; names are inserted afterwards as text nodes.

import { svg } from "./dom.js";
import { Graphviz } from "./vendor/graphviz.js";

export const MIN_LEGIBLE_SCALE = 0.7;
const SMALL_GRAPH_EDGE_COUNT = 15;
const LARGE_GRAPH_EDGE_COUNT = 200;
const POINTS_PER_INCH = 72;
const EDGE_ATTRIBUTES = {
  directed: "dir=forward",
  undecided: "dir=none",
  confounded: "dir=both weight=0",
};
const graphviz = await Graphviz.load();
const textContext = document.createElement("canvas").getContext("2d");

const measureNodeWidth = (name) => Math.max(textContext.measureText(name).width + 26, 44);

/** Return the stroke width for an edge `strength` from 0 to 1. */
export const computeLineWidth = (strength) => 1 + 2.6 * strength;

/** Return the largest scale at which `drawing` fits `bounds`. Both have a width and a height. */
export const computeFitScale = (drawing, bounds) =>
  Math.min(bounds.width / drawing.width, bounds.height / drawing.height);

export const getEndpoints = (edges) => new Set(edges.flatMap((edge) => [edge.cause, edge.effect]));

/**
 * Lay out `edges` for `bounds`, and return the drawing: the SVG `image`, its `width` and `height`,
 * and the maps `nodeElements` by variable name and `edgeElements` by edge.
 */
export function layOutGraph(edges, bounds) {
  const variables = [...getEndpoints(edges)].sort();
  const drawing = chooseLayout(buildDotStatements(variables, edges), edges.length, bounds);
  for (const title of drawing.image.querySelectorAll("title")) title.remove();
  const mapElements = (items, idPrefix, decorateElement) => {
    const entries = items.map((item, index) => {
      const element = drawing.image.getElementById(idPrefix + index);
      element.removeAttribute("id");
      decorateElement(element, item);
      return [item, element];
    });
    return new Map(entries);
  };
  const nodeElements = mapElements(variables, "n", decorateNode);
  return { ...drawing, nodeElements, edgeElements: mapElements(edges, "e", decorateEdge) };
}

function buildDotStatements(variables, edges) {
  textContext.font = `500 14px ${getComputedStyle(document.body).fontFamily}`;
  const nodeStatements = variables.map((name, index) => {
    const width = (measureNodeWidth(name) / POINTS_PER_INCH).toFixed(2);
    return `${index} [id=n${index} width=${width}]`;
  });
  const edgeStatements = edges.map(
    ({ cause, effect, kind, strength }, index) =>
      `${variables.indexOf(cause)} -> ${variables.indexOf(effect)}
      [id=e${index} penwidth=${computeLineWidth(strength).toFixed(2)} ${EDGE_ATTRIBUTES[kind]}]`,
  );
  return [...nodeStatements, ...edgeStatements].join("\n");
}

/** Return a top-down layout, unless left-to-right gives larger labels or avoids a tall chain. */
function chooseLayout(statements, edgeCount, bounds) {
  if (edgeCount >= LARGE_GRAPH_EDGE_COUNT)
    return runGraphviz(statements, "ranksep=1.6 nslimit=2 mclimit=0.3");
  const isSmall = edgeCount < SMALL_GRAPH_EDGE_COUNT;
  const vertical = runGraphviz(statements, "ranksep=0.55");
  const verticalScale = computeFitScale(vertical, bounds);
  if (vertical.height > Math.max(vertical.width, 0.6 * bounds.height) || verticalScale < 0.9) {
    const spacing = isSmall ? "nodesep=0.7" : "";
    const horizontal = runGraphviz(statements, `ranksep=0.65 rankdir=LR ${spacing}`);
    const minScale = Math.min(Math.max(1.1 * verticalScale, MIN_LEGIBLE_SCALE), 1);
    if (computeFitScale(horizontal, bounds) > minScale) return horizontal;
  }
  // Edges overlap in a wide, flat layout, so the unused height goes between the ranks.
  const heightRatio = bounds.height / Math.max(verticalScale, MIN_LEGIBLE_SCALE) / vertical.height;
  if (heightRatio < 1.2 || isSmall) return vertical;
  return runGraphviz(statements, `ranksep=${Math.min(0.55 + 0.8 * (heightRatio - 1), 1.6)}`);
}

function runGraphviz(statements, graphAttributes) {
  const markup = graphviz.dot(`digraph {
    graph [bgcolor=transparent pad=0.25 nodesep=0.24 ${graphAttributes}]
    node [shape=box style=rounded fixedsize=true height=0.44 label=x]
    edge [arrowsize=0.75]
    ${statements}
  }`);
  const image = new DOMParser().parseFromString(markup, "image/svg+xml").documentElement;
  return { image, width: image.viewBox.baseVal.width, height: image.viewBox.baseVal.height };
}

/** Set the label of a node, and add the badge that CSS shows when the node has a difference. */
function decorateNode(element, name) {
  const label = element.querySelector("text");
  label.textContent = name;
  // Graphviz sets `textLength` to the placeholder's width, which would compress the name to it.
  label.removeAttribute("textLength");
  label.setAttribute("dy", 0.7);
  const x = Number(label.getAttribute("x")) + measureNodeWidth(name) / 2 - 3;
  const y = Number(label.getAttribute("y")) - 19;
  element.append(svg`<g class="badge" aria-hidden="true" transform="translate(${x} ${y})">
    <circle r="8.5" /><text y="4" />
  </g>`);
}

/** Add a hit area, the sign and orientation symbols, and the cross for a removed edge. */
function decorateEdge(element, { sign, reasons }) {
  const path = element.querySelector("path");
  const { x, y } = path.getPointAtLength(path.getTotalLength() / 2);
  const symbols = [sign, ...reasons.map(({ symbol }) => symbol)].join(" ").trim();
  const width = 9 + 5.6 * symbols.length;
  path.classList.add("line");
  element.prepend(svg`<path class="hit-area" d=${path.getAttribute("d")} />`);
  if (symbols)
    element.append(svg`<g class="reason" transform="translate(${x} ${y})">
      <rect x=${-width / 2} y="-7" width=${width} height="14" rx="7" />
      <text y="3.4">${symbols}</text>
    </g>`);
  element.append(svg`<g class="cross" transform="translate(${x} ${y})">
    <circle r="8" /><path d="M-4-4 4 4M-4 4 4-4" />
  </g>`);
}
