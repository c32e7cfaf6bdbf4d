// Jobs that follow from a result: a rerun with stated edge directions, or an effect estimate.

import { createButton, createList, html, setChildren } from "../view/dom.js";
import { loadState, saveState } from "./api.js";
import { isSameEdge, openInForm } from "./draft.js";
import { buildRequestBody, buildRerunRequest, formatEdge, submitJob } from "./job-request.js";
import { createActionHandler, createAlert, createRemovable } from "./widgets.js";

export class FollowUpActions {
  actionBar = html`<div class="action-bar" role="group" aria-label="Stated directions" />`;
  #alert = createAlert();
  #redrawEdgeActions = null;

  constructor(job) {
    this.job = job;
    this.storageKey = `directions ${job.id}`;
    this.directions = loadState(this.storageKey) ?? [];
    this.#redrawActionBar();
  }

  /** The job's request, with the reverse of each stated direction forbidden. No edge is forced. */
  get request() {
    const request = buildRerunRequest(this.job);
    const reversed = this.directions.map((direction) => direction.toReversed());
    const forbidden = [...request.knowledge.forbidden, ...reversed];
    return { ...request, knowledge: { ...request.knowledge, forbidden } };
  }

  /** Return a button that opens the form for the effect of `treatment` on `outcome`. */
  createEffectButton([treatment, outcome], label) {
    return createButton(label ?? `Estimate the effect of ${treatment} on ${outcome}`, () =>
      openInForm(buildRequestBody({ ...this.request, kind: "effect", treatment, outcome })),
    );
  }

  /** Return the controls that estimate an edge's effect or, if undecided, state its direction. */
  renderEdgeActions({ cause, effect, kind }) {
    if (kind === "confounded") return null;
    const forward = [cause, effect];
    if (kind === "directed")
      return html`<div class="edge-actions">${this.createEffectButton(forward)}</div>`;
    const candidates = [forward, forward.toReversed()];
    const buttons = candidates.map((direction) =>
      createButton(formatEdge(direction), () => this.#toggleDirection(direction)),
    );
    const effectActions = html`<div class="edge-actions" />`;
    this.#redrawEdgeActions = () => {
      const stated = candidates.find((direction) => this.#isStated(direction));
      for (const [index, button] of buttons.entries())
        button.ariaPressed = candidates[index] === stated;
      setChildren(effectActions, stated && this.createEffectButton(stated));
    };
    this.#redrawEdgeActions();
    return html`
      <p class="hint">If you know the direction, state it. One rerun can apply several.</p>
      <div class="edge-actions" role="group" aria-label="State the direction">${buttons}</div>
      ${effectActions}`;
  }

  #isStated(direction) {
    return this.directions.some((stated) => isSameEdge(stated, direction));
  }

  /** State `direction` in place of its reverse, or withdraw it if it is already stated. */
  #toggleDirection(direction) {
    const others = this.directions.filter(
      (stated) => !isSameEdge(stated, direction) && !isSameEdge(stated, direction.toReversed()),
    );
    this.directions = this.#isStated(direction) ? others : [...others, direction];
    saveState(this.storageKey, this.directions);
    this.#redrawActionBar();
    this.#redrawEdgeActions?.();
  }

  #redrawActionBar() {
    const chips = this.directions.map((direction) =>
      createRemovable(formatEdge(direction), () => this.#toggleDirection(direction)),
    );
    const rerunJob = createActionHandler(this.#alert, () => submitJob(this.request));
    const button = createButton("Run again", rerunJob, { class: "primary" });
    setChildren(
      this.actionBar,
      chips.length > 0 && [this.#alert, createList(chips, "chips"), button],
    );
  }
}
