// The menu of a job's exports.

import { createButton, html, setChildren } from "../view/dom.js";
import { sendRequest } from "./api.js";
import { createActionHandler } from "./widgets.js";

const EXPORT_TIMEOUT_SECONDS = 300;
const BLOB_LIFETIME_MILLISECONDS = 60_000;

export class DownloadMenu {
  #list = html`<div />`;

  /** `groups` is the view model's `downloads`. The error of a download is shown in `alert`. */
  constructor(jobId, groups, alert) {
    Object.assign(this, { jobId, groups, alert });
    const onkeydown = ({ key }) => key === "Escape" && this.element.removeAttribute("open");
    this.element = html`<details class="menu" onkeydown=${onkeydown}>
      <summary>Download</summary>${this.#list}
    </details>`;
    this.setSite(null);
  }

  /** Make the per-site formats export the graph of `siteName`, or the global graph for null. */
  setSite(siteName) {
    const items = this.groups.map(({ title, is_per_site, formats }) => {
      const site = is_per_site ? siteName : null;
      const buttons = Object.entries(formats).map(([format, label]) => {
        const onclick = createActionHandler(this.alert, () => this.#downloadExport(format, site));
        return createButton(label, onclick);
      });
      return [html`<h4>${site ? `The graph at ${site}` : title}</h4>`, buttons];
    });
    setChildren(this.#list, items);
  }

  async #downloadExport(format, site) {
    this.element.open = false;
    const query = site ? `?${new URLSearchParams({ site })}` : "";
    const path = `jobs/${this.jobId}/export/${format}${query}`;
    const response = await sendRequest(path, { timeout: EXPORT_TIMEOUT_SECONDS });
    const url = URL.createObjectURL(await response.blob());
    const fileName = `orion-${this.jobId}${site ? `-${site}` : ""}.${format}`;
    html`<a href=${url} download=${fileName} />`.click();
    setTimeout(() => URL.revokeObjectURL(url), BLOB_LIFETIME_MILLISECONDS);
  }
}

// A click outside an open menu closes it.
addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});
