// Search and filters over every conversation of the run.

const PAGE_SIZE = 50;
const INDEX_SLICE = 25; // milliseconds of indexing between chances to handle input
const STATUS_NAMES = { "": "All", fail: "Failed", error: "Errors", pass: "Passed", uncounted: "Not counted" };
const FILTER_GROUPS = {
  has: "Conversation has",
  result: "Scenario result",
  trait: "User trait",
  language: "Language",
  persona: "Persona",
  tag: "Tag",
  requirement: "Requirement",
  scenario: "Scenario",
};
const MAX_FILTER_OPTIONS = 100; // per group; the search box reaches the rest

const scenarioRows = [...getById("rows").children];
let matchingConversations = [];

// Single spaces are not matched: replacing each with itself would dominate the indexing time.
const foldText = (text) =>
  text
    .normalize("NFC")
    .toLowerCase()
    .replace(/[^\S ]\s*| \s+/g, " ");
const isSearching = (parameters) => ["q", "status", "filter"].some((name) => parameters.get(name)?.trim());

/** Split `query` into words, keeping each "quoted phrase" together. A conversation must contain every term. */
function parseTerms(query) {
  return [...(query ?? "").matchAll(/"([^"]+)"|\S+/g)].map(([word, phrase]) => foldText(phrase ?? word));
}

/** Return [text, turn number] for everything searchable in a transcript's block. */
function listTexts(block) {
  const texts = [];
  for (const { number, user, events, attachments = [], data } of block.turns ?? []) {
    texts.push([user, number]);
    for (const event of [...attachments, ...events]) {
      const { text, detail, name, args = "", result = "", error = "" } = event;
      texts.push(
        [event.type === "tool_call" ? `${name}(${args}): ${error} ${result}` : text, number],
        [detail, number],
      );
    }
    texts.push([data, number]);
  }
  for (const { text, detail, turn } of listFindings(block)) texts.push([text, turn], [detail, turn]);
  const history = (block.history ?? []).flatMap(Object.values);
  const reasoning = (block.verdict?.votes ?? []).map((vote) => vote.reasoning);
  const others = [
    ...history,
    ...reasoning,
    ...Object.values(block.effects ?? {}),
    block.verdict?.reason,
    block.goal,
    block.ending,
  ];
  return [...texts, ...others.map((text) => [text])].filter(([text]) => text);
}

function indexConversation(scenario, scenarioText, key) {
  const block = readBlock(key);
  const votes = block.verdict?.votes ?? [];
  const properties = {
    "has:a failed tool call": block.turns?.some((turn) => turn.events.some((event) => event.failed)),
    "has:a failed check": block.verdict?.checks.some((check) => check.passed === false),
    "has:split judge votes": hasSplitVotes(votes),
    "has:an unverified quote": votes.flatMap(listVoteFindings).some(({ quote, verified }) => quote && !verified),
    "has:a label": block.labels?.length,
  };
  return {
    key,
    scenario,
    scenarioText,
    status: scenario.attempts[key]?.status ?? "uncounted",
    filters: [...scenario.filters, ...Object.keys(properties).filter((name) => properties[name])],
    text: foldText([key, ...listTexts(block).map(([text]) => text)].join("\0")),
  };
}

/** Index every conversation in the order of the scenario list, yielding to the event loop between slices. */
async function buildSearchIndex() {
  const index = [];
  let deadline = 0;
  for (const row of scenarioRows) {
    const scenario = readBlock(row.id.slice("row-".length));
    const scenarioText = foldText([scenario.id, ...Object.values(scenario.fields)].join("\0"));
    for (const key of scenario.keys) {
      if (performance.now() > deadline) {
        await new Promise((resolve) => setTimeout(resolve));
        deadline = performance.now() + INDEX_SLICE;
      }
      index.push(indexConversation(scenario, scenarioText, key));
    }
  }
  return index;
}

const searchIndex = buildSearchIndex();

function renderSearchResult({ key, scenario, status }, terms) {
  const texts = listTexts(readBlock(key));
  // The excerpt is the first text with every term, else with one of them, else the reason for the verdict.
  const findText = (quantifier) => texts.find(([text]) => terms[quantifier]((term) => foldText(text).includes(term)));
  const match = terms.length > 0 && (findText("every") ?? findText("some"));
  const attempt = scenario.attempts[key];
  const [text, turn] = match || (attempt?.reason ? [attempt.reason, attempt.turn] : (texts[0] ?? [""]));
  const line = text.replace(/\s+/g, " ");
  const start = Math.max(0, Math.max(...terms.map((term) => line.toLowerCase().indexOf(term))) - 60);
  const excerpt = renderParagraph(
    `${start ? "…" : ""}${line.slice(start, start + 220).toWellFormed()}${line.length > start + 220 ? "…" : ""}`,
  );
  if (excerpt) highlightPhrases(excerpt, terms, "match");
  const position = ` attempt ${getAttemptNumber(key)}${turn == null ? "" : `, turn ${turn}`}`;
  const link = createElement(
    "a",
    { href: `#${key}${turn == null ? "" : `/${turn}`}` },
    createElement("bdi", {}, scenario.id),
    createElement("small", {}, position),
  );
  const badge = renderBadge(status, status === "uncounted" ? "not counted" : status);
  return isolateRightToLeftText(createElement("li.row", {}, badge, createElement("div.summary", {}, link, excerpt)));
}

function appendSearchResults(terms) {
  const list = getById("result-rows");
  const page = matchingConversations.slice(list.children.length, list.children.length + PAGE_SIZE);
  list.append(...page.map((conversation) => renderSearchResult(conversation, terms)));
  const remainingCount = matchingConversations.length - list.children.length;
  getById("more-results").hidden = !remainingCount;
  getById("more-results").textContent = `Show more (${remainingCount.toLocaleString("en")} not shown)`;
  getById("more-results").onclick = () => appendSearchResults(terms);
}

/** Render the status buttons and the filter menu. Counts are of `candidates`, which match all but the status. */
function renderFilterControls(candidates, parameters) {
  const [status, filters] = [parameters.get("status") ?? "", parameters.getAll("filter")];
  const byStatus = Map.groupBy(candidates, (conversation) => conversation.status).set("", candidates);
  for (const button of getById("statuses").children) {
    const count = byStatus.get(button.value)?.length ?? 0;
    button.textContent = `${STATUS_NAMES[button.value]} ${count.toLocaleString("en")}`;
    button.ariaPressed = button.value === status;
    button.hidden = !count && button.value !== status && button.value !== "";
  }
  const counts = new Map();
  for (const conversation of byStatus.get(status) ?? []) {
    for (const filter of conversation.filters) counts.set(filter, (counts.get(filter) ?? 0) + 1);
  }
  const groups = Map.groupBy(
    [...counts.keys()].filter((filter) => !filters.includes(filter)),
    (filter) => filter.split(":")[0],
  );
  const getValue = (filter) => filter.slice(filter.indexOf(":") + 1);
  const renderOption = (filter) =>
    createElement("option", { value: filter }, `${getValue(filter)} (${counts.get(filter)})`);
  const renderGroup = ([group, label]) =>
    groups.has(group) &&
    createElement("optgroup", { label }, groups.get(group).slice(0, MAX_FILTER_OPTIONS).map(renderOption));
  setChildren(getById("add-filter"), new Option("Add filter…", ""), Object.entries(FILTER_GROUPS).map(renderGroup));
  const renderActiveFilter = (filter) =>
    renderButton(
      `${FILTER_GROUPS[filter.split(":")[0]] ?? "Filter"}: ${getValue(filter)} ✕`,
      () => navigateTo("", { filter: filters.filter((other) => other !== filter) }),
      { "aria-pressed": "true", title: "Remove this filter" },
    );
  setChildren(getById("active-filters"), filters.map(renderActiveFilter));
}

let appliedSearch = null;

/** Apply the search and filters of the current address, unless they are already applied. */
async function applySearch() {
  const index = await searchIndex;
  const { parameters } = readAddress();
  const [terms, status, filters] = [
    parseTerms(parameters.get("q")),
    parameters.get("status"),
    parameters.getAll("filter"),
  ];
  if (appliedSearch === (appliedSearch = JSON.stringify([terms, status, filters]))) return;
  const candidates = index.filter(
    (conversation) =>
      filters.every((filter) => conversation.filters.includes(filter)) &&
      terms.every((term) => conversation.text.includes(term) || conversation.scenarioText.includes(term)),
  );
  renderFilterControls(candidates, parameters);
  matchingConversations = candidates.filter((conversation) => !status || conversation.status === status);
  setChildren(getById("result-rows"));
  if (!isSearching(parameters)) return setChildren(getById("result-count"), "Searching…");
  const scenarioCount = new Set(matchingConversations.map((conversation) => conversation.scenario)).size;
  const total = formatCount(index.length, "conversation");
  getById("result-count").textContent = scenarioCount
    ? `${matchingConversations.length.toLocaleString("en")} of ${total} match, in ${formatCount(scenarioCount, "scenario")}`
    : `None of the ${total} match`;
  appendSearchResults(terms);
}
