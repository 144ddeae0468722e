// Where the user is, as kept in the URL: `#/VIEW/ARGUMENT…?QUERY`.

export function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** `{path, query}`, or `undefined` if the URL cannot be read. */
export function here() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  try {
    const query = Object.fromEntries(new URLSearchParams(search));
    return { path: path.split("/").filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return undefined;
  }
}

/** This view's address, with some of its query changed. */
export function amended(changes) {
  const { path, query } = here();
  return address(path, { ...query, ...changes });
}
