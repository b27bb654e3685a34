// Addresses: `#/section/name/name?query`, with every name escaped.

/**
 * @param {string[]} parts The section, then any names.
 * @param {Record<string, string>} [query]
 * @returns {string}
 */
export function address(parts, query) {
  return withQuery(`#/${parts.map(encodeURIComponent).join("/")}`, new URLSearchParams(query));
}

/** @param {string[]} parts */
export function go(parts) {
  location.hash = address(parts);
}

/** @returns {{section: string, names: string[], query: URLSearchParams}} */
export function currentAddress() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const query = new URLSearchParams(search);

  try {
    const [section, ...names] = path.split("/").map(decodeURIComponent);
    return { section: section || "overview", names, query };
  } catch {
    return { section: "", names: [], query };
  }
}

/**
 * Changes `query` and the address, without a new entry in the history.
 * @param {URLSearchParams} query
 * @param {Record<string, any>} changes An empty value removes its key.
 */
export function replaceQuery(query, changes) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) {
      query.set(key, value);
    } else {
      query.delete(key);
    }
  }
  history.replaceState(null, "", withQuery(location.hash.split("?")[0] || "#/", query));
}

function withQuery(path, query) {
  return query.size > 0 ? `${path}?${query}` : path;
}
