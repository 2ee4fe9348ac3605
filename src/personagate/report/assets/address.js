// The URL fragment holds the whole view: #TARGET/TURN?q=words&status=fail&filter=trait:terse&theme=dark
// TARGET is a scenario's slug, a transcript key (SLUG.ATTEMPT.RETRY), the ID of a section, or empty.

const getSlug = (key) => key.split(".")[0];
const getAttemptNumber = (key) => key.split(".")[1];

/** Return the parsed JSON block of a transcript key or a scenario's slug, or null. */
function readBlock(name) {
  const element = getById(`data-${name}`);
  return element && JSON.parse(element.textContent);
}

function readAddress() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [target, turn] = path.split("/");
  return { path, target, turn, parameters: new URLSearchParams(query) };
}

/** Go to `path`, keeping the current parameters except for `changes`. A list value repeats its parameter. */
function navigateTo(path, changes = {}, { replace = false } = {}) {
  const { parameters } = readAddress();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values].flat().filter(Boolean)) parameters.append(name, value);
  }
  const fragment = `#${path}${parameters.size ? `?${parameters}` : ""}`;
  // Unlike the History API, fragment navigation works in sandboxed frames, where CI systems display reports.
  if (replace) location.replace(fragment);
  else location.hash = fragment;
}
