// The form's table of variables: which are studied, their tiers, roots and confounders.

import * as dom from "../view/dom.js";
import { html, setChildren } from "../view/dom.js";
import { formatCount, formatList } from "../view/format.js";
import * as drafts from "./draft.js";
import { foldName, includesName, removeNames, toggleNames } from "./draft.js";

const MIN_TIER_COUNT = 6;

export class VariablePicker {
  summary = html`<p class="selection-summary" aria-live="polite" />`;
  #bulkActions = html`<span class="actions" />`;
  #notice = html`<p class="notice" />`;
  #list = html`<div class="variables" />`;
  #filterInput = html`<input type="search" placeholder="Filter" aria-label="Filter variables"
    oninput=${() => this.renderDraft(this.draft, this.selection)}
    onkeydown=${(event) => event.key === "Enter" && event.preventDefault()} />`;
  element = html`<div>
    <p class="hint">Tiers give the temporal order: a later tier never causes an earlier one.</p>
    <div class="toolbar">${this.#filterInput}${this.#bulkActions}</div>${this.#notice}${this.#list}
  </div>`;

  constructor(editDraft) {
    this.editDraft = editDraft;
  }

  /** Redraw for `draft` and the SiteSelection `selection`, keeping the scroll position. */
  renderDraft(draft, selection) {
    Object.assign(this, { draft, selection });
    const { columns, columnNames, siteNames } = selection;
    const query = foldName(this.#filterInput.value);
    const visible = columns.filter(({ name }) => foldName(name).includes(query));
    const visibleNames = visible.map(({ name }) => name);
    const studied = drafts.filterStudied(draft, columnNames);
    const hiddenCount = removeNames(studied, visibleNames).length;
    setChildren(
      this.summary,
      `${studied.length} of ${formatCount(columns.length, "variable")}`,
      hiddenCount > 0 && ` (${hiddenCount} hidden by the filter)`,
      ` at ${formatCount(siteNames.length, "site")}`,
    );
    setChildren(this.#bulkActions, visible.length > 0 && this.#renderBulkActions(visibleNames));

    const { tiers, roots } = draft.knowledge;
    const referenced = new Set([tiers, roots, draft.variables ?? [], draft.adjust ?? []].flat(2));
    const missing = formatList(removeNames([...referenced], columnNames));
    const notice = `The job will omit ${missing}, which no chosen site offers.`;
    setChildren(this.#notice, columns.length > 0 && missing !== "" && notice);

    const scrollTop = this.#list.firstChild?.scrollTop;
    const table = this.#renderTable(visible, studied);
    setChildren(this.#list, visible.length > 0 ? table : dom.createHint("No columns to show."));
    this.#list.firstChild.scrollTop = scrollTop;
  }

  /** Return the controls that act on all of `names`, which are the columns that pass the filter. */
  #renderBulkActions(names) {
    const createAction = (label, change) =>
      dom.createButton(label, () => this.editDraft(change), { name: label });
    const createReplacement = (label, variables) =>
      createAction(label, (draft) => Object.assign(draft, { variables, exclude: [] }));
    if (names.length === this.selection.columns.length)
      return [createReplacement("Select all", null), createReplacement("Select none", [])];
    return [
      createReplacement("Select only these", names),
      createAction("Add these", (draft) => drafts.setStudied(draft, names, true)),
      createAction("Remove these", (draft) => drafts.setStudied(draft, names, false)),
      this.#createTierSelect("Tier of these", names, "", ["", "Put these in…"]),
    ];
  }

  #createTierSelect(label, names, tierNumber, ...placeholders) {
    const length = Math.max(MIN_TIER_COUNT, this.draft.knowledge.tiers.length + 1);
    const tiers = Array.from({ length }, (_, index) => [index + 1, `Tier ${index + 1}`]);
    return dom.createSelect([...placeholders, [0, "Unknown"], ...tiers], tierNumber, {
      name: label,
      "aria-label": label,
      onchange: ({ target }) =>
        this.editDraft((draft) => drafts.setTier(draft, names, Number(target.value))),
    });
  }

  #createCheckbox(label, checked, disabled, applyChange) {
    const onchange = ({ target }) => this.editDraft(() => applyChange(target.checked));
    return dom.createCheckbox({ name: label, "aria-label": label, checked, disabled, onchange });
  }

  #renderTable(columns, studied) {
    const { draft, selection } = this;
    const { knowledge } = draft;
    const hasConfounders = draft.kind === "effect" && draft.adjust;
    const tierNumbers = new Map(
      knowledge.tiers.flatMap((tier, index) => tier.map((name) => [foldName(name), index + 1])),
    );
    const rows = columns.map(({ name, siteCount }) => {
      const isRequired = includesName(drafts.getRequiredColumns(draft), name);
      const studyBox = this.#createCheckbox(name, studied.includes(name), isRequired, (checked) =>
        drafts.setStudied(draft, [name], checked),
      );
      const createMembershipBox = (label, owner, field, disabled) => {
        const isMember = !disabled && includesName(owner[field], name);
        return this.#createCheckbox(`${label} ${name}`, isMember, disabled, (checked) => {
          owner[field] = toggleNames(owner[field], [name], checked);
        });
      };
      const isInEstimand = includesName(drafts.getEstimandColumns(draft), name);
      const suffix = isRequired && html`<small> in the question</small>`;
      const coverageClass = siteCount < selection.sites.length ? "nowrap partial" : "nowrap";
      return [
        dom.labelCheckbox(studyBox, html`<span>${name}${suffix}</span>`),
        html`<span class=${coverageClass}>${siteCount} of ${selection.sites.length}</span>`,
        this.#createTierSelect(`Tier of ${name}`, [name], tierNumbers.get(foldName(name))),
        createMembershipBox("Nothing causes", knowledge, "roots", false),
        hasConfounders && createMembershipBox("Adjust for", draft, "adjust", isInEstimand),
      ].filter(Boolean);
    });
    const header = ["Variable", "Sites", "Tier", "Nothing causes it"];
    return dom.createTable(hasConfounders ? [...header, "Adjust for it"] : header, rows);
  }
}
