// DOM construction. Interpolated strings become text nodes and are never parsed as markup.

import htm from "./vendor/htm.js";

/**
 * Return a template tag that creates elements in `namespace`. An attribute whose value is a
 * function becomes an event listener, and one that is null or false is omitted.
 */
function createTemplateTag(namespace) {
  return htm.bind((tagName, attributes, ...children) => {
    const element = document.createElementNS(namespace, tagName);
    for (const [name, value] of Object.entries(attributes ?? {})) {
      if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
      else if (isRendered(value)) element.setAttribute(name, value === true ? "" : value);
    }
    return setChildren(element, children);
  });
}

const isRendered = (value) => value != null && value !== false;

export const html = createTemplateTag("http://www.w3.org/1999/xhtml");
export const svg = createTemplateTag("http://www.w3.org/2000/svg");

/** Replace the children of `element` and return it. Flatten arrays, and skip null and false. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isRendered));
  return element;
}

export const createButton = (label, onclick, attributes) =>
  html`<button type="button" onclick=${onclick} ...${attributes}>${label}</button>`;

/** Return a button that is styled as a link. */
export const createLink = (label, onclick, attributes) =>
  createButton(label, onclick, { class: "link", ...attributes });

export const createHint = (...content) => html`<p class="hint">${content}</p>`;

/** Return a select element for `choices`, which are [value, label] pairs. */
export function createSelect(choices, selectedValue, attributes) {
  const options = choices.map(
    ([value, label]) =>
      html`<option value=${value} selected=${value === selectedValue}>${label}</option>`,
  );
  return html`<select ...${attributes}>${options}</select>`;
}

export const createCheckbox = (attributes) => html`<input type="checkbox" ...${attributes} />`;

export const labelCheckbox = (checkbox, ...label) =>
  html`<label class="checkbox">${checkbox}${label}</label>`;

let fieldCount = 0;

/** Return `control` with a label and optional help text. Assign it a unique id. */
export function createField(label, control, help) {
  control.id = `field-${++fieldCount}`;
  return html`<div class="field">
    <label for=${control.id}>${label}</label>${control}${help && createHint(help)}
  </div>`;
}

export const createList = (items, className) =>
  html`<ul class=${className}>${items.map((item) => html`<li>${item}</li>`)}</ul>`;

export const createCard = (title, ...content) =>
  html`<section class="card" aria-label=${title} tabindex="-1">
    <h2>${title}</h2>${content}
  </section>`;

/** Return a section that is collapsed on screen and expanded in print. */
export const createCollapsible = (summary, content) =>
  html`<details class="collapsible"><summary>${summary}</summary>${content}</details>`;

/** Return a scrollable table. The first cell of each row is its row header. */
export function createTable(header, rows) {
  const createRow = ([first, ...cells]) =>
    html`<tr><th scope="row">${first}</th>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`;
  return html`<div class="scroll"><table>
    <thead><tr>${header.map((title) => html`<th scope="col">${title}</th>`)}</tr></thead>
    <tbody>${rows.map(createRow)}</tbody>
  </table></div>`;
}

/** Return a description list of [term, value] pairs. */
export const createFacts = (pairs, className = "facts") =>
  html`<dl class=${className}>
    ${pairs.map(([term, value]) => html`<div><dt>${term}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/** Make `elements` one tab stop, within which the arrow keys, Home and End move the focus. */
export function enableRovingFocus([...elements]) {
  const setTabStop = (target) => {
    for (const element of elements) element.tabIndex = element === target ? 0 : -1;
  };
  for (const [index, element] of elements.entries()) {
    const targets = {
      ArrowRight: elements[index + 1],
      ArrowDown: elements[index + 1],
      ArrowLeft: elements[index - 1],
      ArrowUp: elements[index - 1],
      Home: elements[0],
      End: elements.at(-1),
    };
    element.addEventListener("keydown", (event) => {
      const target = targets[event.key];
      if (!target) return;
      event.preventDefault();
      setTabStop(target);
      target.closest("details")?.setAttribute("open", "");
      target.focus();
    });
  }
  setTabStop(elements[0]);
}
