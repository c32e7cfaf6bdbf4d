// The form's editor for required and forbidden edges.

import { createButton, createList, createSelect, html } from "../view/dom.js";
import { filterStudied, isSameEdge } from "./draft.js";
import { createRemovable } from "./widgets.js";

const RELATIONS = Object.entries({
  forbidden: "cannot directly cause",
  required: "directly causes",
});

// The constraint being entered is module state, so that it persists across redraws.
const pending = { cause: "", kind: "forbidden", effect: "" };

function removeConstraint({ knowledge }, edge) {
  for (const [kind] of RELATIONS)
    knowledge[kind] = knowledge[kind].filter((other) => !isSameEdge(other, edge));
}

function addPendingConstraint(draft) {
  const edge = [pending.cause, pending.effect];
  removeConstraint(draft, edge);
  draft.knowledge[pending.kind].push(edge);
  pending.effect = "";
}

/** Return the constraints of `draft`, and the controls that add one between studied columns. */
export function renderEdgeConstraints(draft, columnNames, editDraft) {
  const names = filterStudied(draft, columnNames);
  const chips = RELATIONS.flatMap(([kind, verb]) =>
    draft.knowledge[kind].map((edge) =>
      createRemovable(edge.join(` ${verb} `), () => editDraft(() => removeConstraint(draft, edge))),
    ),
  );
  const isComplete = ({ cause, effect }) =>
    cause !== effect && names.includes(cause) && names.includes(effect);
  const addButton = createButton("Add", () => editDraft(addPendingConstraint));
  addButton.disabled = !isComplete(pending);
  const createPartSelect = (part, label, choices) =>
    createSelect(choices, pending[part], {
      name: `constraint ${part}`,
      "aria-label": label,
      onchange: ({ target }) => {
        pending[part] = target.value;
        addButton.disabled = !isComplete(pending);
      },
    });
  const variableChoices = [["", "Variable…"], ...names.map((name) => [name, name])];
  return html`
    <p class="hint">For constraints that tiers cannot express. The search never violates them, so
      state only what is certain.</p>
    ${chips.length > 0 && createList(chips, "chips")}
    <div class="toolbar">
      ${createPartSelect("cause", "From", variableChoices)}
      ${createPartSelect("kind", "Relation", RELATIONS)}
      ${createPartSelect("effect", "To", variableChoices)}${addButton}
    </div>`;
}
