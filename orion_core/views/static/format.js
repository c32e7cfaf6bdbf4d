// Formatting of the values that are known only in the browser. Python formats the rest.

const MAX_LISTED_SITES = 4;

export const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });

export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const formatList = (items) => new Intl.ListFormat("en-GB").format(items);

/** Return the site names as a list, or their count if there are many. */
export const formatSites = (names) =>
  names.length > MAX_LISTED_SITES ? formatCount(names.length, "site") : formatList(names);
