// Routing, the sticky header and keyboard shortcuts of the report.

const VIEW_IDS = ["overview", "results", "viewer"];
const reportTitle = document.title;
const updateHeaderHeight = trackHeaderHeight(getById("header"));
const savedPositions = {}; // scroll offset and focused element, by view ID
let currentView = "overview";
let currentPath = "";
let openConversation = null;

function showView(view) {
  if (view === currentView) return;
  savedPositions[currentView] = { top: scrollY, focus: document.activeElement };
  const previousView = currentView;
  currentView = document.body.dataset.view = view;
  for (const id of VIEW_IDS) getById(id).hidden = id !== view;
  const position = previousView === "viewer" && savedPositions[view];
  scrollTo(0, position?.top ?? 0);
  if (document.activeElement !== getById("search")) position?.focus?.focus({ preventScroll: true });
}

function showConversation(turn) {
  const { scenario, key, content } = openConversation;
  isolateRightToLeftText(setChildren(getById("viewer"), content));
  const status = scenario.attempts[key]?.status ?? "uncounted";
  setChildren(
    getById("breadcrumb"),
    key && renderBadge(status, `attempt ${getAttemptNumber(key)}`),
    createElement("bdi", {}, scenario.id),
  );
  updateHeaderHeight();
  getById("viewer").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  scrollTo(0, 0);
  const linkedTurn = getById(`turn-${turn}`);
  linkedTurn?.classList.add("linked");
  linkedTurn?.scrollIntoView({ block: "nearest" });
  linkedTurn?.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  (linkedTurn ?? getById("viewer").querySelector("h1")).focus({ preventScroll: true });
}

/** Return the target of the next (`step` 1) or previous (-1) search result, or scenario when there is no search. */
function findAdjacentTarget(step) {
  if (isSearching(readAddress().parameters)) {
    return matchingConversations[matchingConversations.findIndex(({ key }) => key === openConversation.key) + step]
      ?.key;
  }
  return scenarioRows[scenarioRows.indexOf(openConversation.row) + step]?.id.slice("row-".length);
}

async function renderAddress() {
  const { path, target, turn, parameters } = readAddress();
  document.documentElement.dataset.theme = parameters.get("theme") ?? "";
  if (document.activeElement !== getById("search")) getById("search").value = parameters.get("q") ?? "";
  if (path !== currentPath || currentView !== "viewer") {
    openConversation = target ? renderViewer(target, parseTerms(parameters.get("q"))) : null;
    const section = target && getById("overview").querySelector(`#${CSS.escape(target)}`);
    getById("unknown-link").hidden = Boolean(!target || openConversation || section);
    showView(openConversation ? "viewer" : isSearching(parameters) && !section ? "results" : "overview");
    document.title = openConversation ? `${reportTitle} · ${openConversation.scenario.id}` : reportTitle;
    if (openConversation) showConversation(turn);
    else if (section && path !== currentPath) section.scrollIntoView();
  }
  currentPath = path;
  await applySearch();
  if (!openConversation) return;
  getById("previous").disabled = !findAdjacentTarget(-1);
  getById("next").disabled = !findAdjacentTarget(1);
}

function moveInList(step) {
  if (openConversation) {
    const target = findAdjacentTarget(step);
    return target && navigateTo(target);
  }
  const links = queryAll(".row .summary > a", getById(currentView));
  links[links.indexOf(document.activeElement) + step]?.focus();
}

function moveToAttempt(step) {
  const links = openConversation ? queryAll(".attempts a") : [];
  links[links.findIndex((link) => link.ariaCurrent) + step]?.click();
}

const clearSearch = () => navigateTo("", { q: null, status: null, filter: null });

const SHORTCUTS = {
  j: () => moveInList(1),
  k: () => moveInList(-1),
  n: () => moveToAttempt(1),
  p: () => moveToAttempt(-1),
  Escape: () => (openConversation ? navigateTo("") : clearSearch()),
  "/": () => getById("search").focus(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const action = event.target === getById("search") ? event.key === "Enter" && SHORTCUTS.j : SHORTCUTS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

// A link keeps the search and the theme, unless it sets a filter of its own.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [path, query] = link.getAttribute("href").slice(1).split("?");
  navigateTo(
    path,
    query == null ? {} : { q: null, status: null, filter: null, ...Object.fromEntries(new URLSearchParams(query)) },
  );
});

getById("search").oninput = ({ target }) => navigateTo("", { q: target.value }, { replace: currentView === "results" });
getById("add-filter").onchange = ({ target }) =>
  navigateTo("", { filter: [...readAddress().parameters.getAll("filter"), target.value] });
getById("previous").onclick = SHORTCUTS.k;
getById("next").onclick = SHORTCUTS.j;
getById("copy-link").onclick = ({ target }) => copyText(location.href, target);
getById("theme").onclick = () => {
  const theme =
    document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  navigateTo(currentPath, { theme: theme === "dark" ? "light" : "dark" }, { replace: true });
};
setChildren(
  getById("statuses"),
  Object.entries(STATUS_NAMES).map(([value, name]) =>
    renderButton(name, () => navigateTo("", { status: value }), { value }),
  ),
);

// The failure cards contain plain text for readers without JavaScript. Replace it with the transcript component.
for (const excerpt of queryAll(".excerpt")) {
  const block = readBlock(excerpt.dataset.key);
  const turn = block.turns.find(({ number }) => number === Number(excerpt.dataset.turn));
  const findings = listFindings(block).filter((finding) => finding.turn === turn.number);
  setChildren(excerpt, renderTurn({ ...turn, data: null }, { findings, isFailing: "failing" in excerpt.dataset }));
  const mark = excerpt.querySelector("mark");
  if (mark && mark.offsetTop > excerpt.clientHeight - 40) excerpt.scrollTop = mark.offsetTop - excerpt.clientHeight / 2;
}

for (const sentence of queryAll("#overview .quoting")) setChildren(sentence, renderEmphasis(sentence.textContent));
for (const element of queryAll(".requires-script")) element.hidden = false;
queryAll("#overview > :not(#data)").forEach(isolateRightToLeftText);
history.scrollRestoration = "manual";
addEventListener("hashchange", renderAddress);
renderAddress();
