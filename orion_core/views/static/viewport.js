// A zoomable frame around a drawing. It scrolls natively, so wheel, touch and keyboard all work.

import { createButton, html, setChildren } from "./dom.js";
import { computeFitScale, MIN_LEGIBLE_SCALE } from "./graph-layout.js";

const [MIN_HEIGHT, MAX_HEIGHT] = [440, 680];
const MAX_FIT_SCALE = 1.25;
const MAX_SCALE = 4;
const ZOOM_FACTOR = 1.3;
const DRAG_THRESHOLD_PIXELS = 4;

export class Viewport {
  /** `onBackgroundClick` is called for a click or tap on neither a node nor an edge. */
  constructor(onBackgroundClick) {
    const onpointerdown = () => (this.dragDistance = 0);
    const onpointermove = (event) => this.#handleDrag(event);
    this.frame = html`<div class="viewport" ...${{ onpointerdown, onpointermove }} />`;
    const handleClick = (event) => {
      // The click that ends a drag must not change the selection.
      if (this.dragDistance > DRAG_THRESHOLD_PIXELS) event.stopPropagation();
      else if (!event.target.closest("[role=button]")) onBackgroundClick();
    };
    this.frame.addEventListener("click", handleClick, { capture: true });
    const createZoomButton = (text, label, getScale) =>
      createButton(text, () => this.#setScale(getScale()), { "aria-label": label });
    this.controls = html`<div class="zoom" role="group" aria-label="Zoom">
      ${createZoomButton("−", "Zoom out", () => this.scale / ZOOM_FACTOR)}
      ${createZoomButton("Fit", "Fit", () => this.fitScale)}
      ${createZoomButton("+", "Zoom in", () => this.scale * ZOOM_FACTOR)}
    </div>`;
  }

  get bounds() {
    return { width: this.frame.offsetWidth - 4, height: MAX_HEIGHT - 4 };
  }

  get fitScale() {
    return Math.min(computeFitScale(this.drawing, this.bounds), MAX_FIT_SCALE);
  }

  /** The point of the drawing at the centre of the frame, as fractions of the drawing's size. */
  get centre() {
    const { frame } = this;
    return {
      x: (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth,
      y: (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight,
    };
  }

  /** Show `drawing` centred, at a scale that keeps its labels legible. */
  setDrawing(drawing) {
    this.drawing = drawing;
    const scale = Math.max(this.fitScale, MIN_LEGIBLE_SCALE);
    const height = Math.min(MAX_HEIGHT, Math.max(MIN_HEIGHT, drawing.height * scale + 20));
    setChildren(this.frame, drawing.image).style.height = `${height}px`;
    this.#setScale(scale, { x: 0.5, y: 0.5 });
  }

  /** Scroll the frame, but not the page, to centre `element` unless it is fully visible. */
  revealElement(element) {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const frame = this.frame.getBoundingClientRect();
    if (left < frame.left || right > frame.right || top < frame.top || bottom > frame.bottom)
      this.frame.scrollBy(
        (left + right - frame.left - frame.right) / 2,
        (top + bottom - frame.top - frame.bottom) / 2,
      );
  }

  #setScale(scale, { x, y } = this.centre) {
    const { frame, drawing } = this;
    this.scale = Math.min(Math.max(scale, this.fitScale / 2), MAX_SCALE);
    drawing.image.setAttribute("width", drawing.width * this.scale);
    drawing.image.setAttribute("height", drawing.height * this.scale);
    frame.scrollTo(
      x * frame.scrollWidth - frame.clientWidth / 2,
      y * frame.scrollHeight - frame.clientHeight / 2,
    );
  }

  #handleDrag({ pointerType, buttons, target, movementX, movementY }) {
    if (pointerType !== "mouse" || buttons !== 1 || target === this.frame) return;
    this.dragDistance += Math.hypot(movementX, movementY);
    this.frame.scrollBy(-movementX, -movementY);
  }
}
