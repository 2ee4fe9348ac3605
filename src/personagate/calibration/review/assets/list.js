// The list of a queue's conversations, with their statuses and filters.

const LIST_FILTERS = { "": "All", todo: "To do", draft: "Drafts", pass: "Passed", fail: "Failed", skip: "Skipped" };

function getEntryStatus(entry) {
  return entry?.status ?? (entry && (entry.comments.length || Object.keys(entry.criteria).length) ? "draft" : "todo");
}

/** Return whether `entry` belongs under `filter`. A draft is still to do. */
function matchesFilter(entry, filter) {
  return !filter || getEntryStatus(entry) === filter || (filter === "todo" && !entry?.status);
}

/** Render the `queue` as links. `getLink(changes)` returns the address of a changed view. */
function renderList({ items, labels, previews }, filter, getLink) {
  const renderFilter = ([value, name]) => {
    const count = items.filter((itemId) => matchesFilter(labels[itemId], value)).length;
    return createElement(
      "a.button",
      { href: getLink({ status: value }), "aria-current": value === filter && "true" },
      `${name} ${count}`,
    );
  };
  setChildren(getById("list-filters"), Object.entries(LIST_FILTERS).map(renderFilter));
  const terms = getById("list-search").value.toLowerCase().split(/\s+/);
  const renderRow = (itemId, index) => {
    const entry = labels[itemId];
    const [status, note] = [getEntryStatus(entry), entry?.comments.map((comment) => comment.text).join(" ")];
    const text = `${previews[itemId]} ${note ?? ""}`.toLowerCase();
    if (!matchesFilter(entry, filter) || !terms.every((term) => text.includes(term))) return null;
    const link = createElement(
      "a",
      { href: getLink({ item: itemId }) },
      `${index + 1}. `,
      createElement("bdi", {}, previews[itemId]),
    );
    const badge = entry?.status
      ? renderBadge(status)
      : createElement("span.badge", {}, status === "todo" ? "to do" : status);
    return createElement("li.row", {}, badge, createElement("div.summary", {}, link, renderParagraph(note)));
  };
  const rows = isolateRightToLeftText(setChildren(getById("list-rows"), items.map(renderRow)));
  rows.hidden = !rows.children.length;
  getById("list-empty").hidden = !rows.hidden;
}
