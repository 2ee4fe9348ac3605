// The transcript component of both pages. It renders the output of report/transcript_data.py.

const PREVIEW_LENGTH = 160; // characters of a tool call's arguments and result that are visible without a click

/** Render a node of report/rich_text.py: a string, or [selector, ...children]. */
function renderMarkdownNode(node) {
  if (typeof node === "string") return node;
  const [selector, ...children] = node;
  const attributes = { dir: /^(p|ul|ol|table|blockquote)\b/.test(selector) && "auto" };
  return createElement(selector, attributes, children.map(renderMarkdownNode));
}

function renderBubble(className, speaker, { text, markdown }) {
  const content = markdown
    ? createElement("div.content.markdown", {}, markdown.map(renderMarkdownNode))
    : createElement("div.content.plain", { dir: "auto" }, text);
  const showSource = ({ target }) => {
    const isSource = target.ariaPressed !== "true";
    target.ariaPressed = isSource;
    setChildren(content, isSource ? createElement("pre", {}, text) : markdown.map(renderMarkdownNode));
  };
  const toggle = markdown && renderButton("Source", showSource, { class: "link", "aria-pressed": "false" });
  return createElement(`div.bubble.${className}`, {}, createElement("div.speaker", {}, speaker, toggle), content);
}

function renderToolCall({ name, args, result, error, failed }) {
  const getPreview = (text) => {
    const line = text.slice(0, PREVIEW_LENGTH * 4).replace(/\s+/g, " ");
    return line.length > PREVIEW_LENGTH ? `${line.slice(0, PREVIEW_LENGTH).toWellFormed()}…` : line;
  };
  const output = error ?? result;
  const summary = [
    createElement("span.speaker", {}, "Tool call "),
    createElement("code.content", {}, createElement("b", {}, name), `(${getPreview(args ?? "")})`),
    failed && renderTag("✕ failed", "bad"),
    output != null && createElement("code.content.preview", {}, `→ ${getPreview(output) || "(empty)"}`),
  ];
  const parts = Object.entries({ Arguments: args, Result: result, Error: error }).map(
    ([title, text]) => text && [createElement("div.speaker", {}, title), createElement("pre.content", {}, text)],
  );
  return renderDetails(`details.tool-call.${failed ? "failed" : ""}`, summary, parts);
}

/** Buttons and attachments are inert: the page never follows or loads an address from a transcript. */
function renderChip(kind, { text, detail }) {
  const content = createElement("bdi.content", {}, text, detail && createElement("small", {}, ` ${detail}`));
  return createElement("span.chip", {}, createElement("span.speaker", {}, `${kind} `), content);
}

const EVENT_RENDERERS = {
  message: (event) => renderBubble("agent", "Agent", event),
  card: (event) => renderBubble("agent.card-event", "Card", event),
  tool_call: renderToolCall,
  button: (event) => renderChip("Button", event),
  attachment: (event) => renderChip("Attachment", event),
  reasoning: ({ text }) => renderAside("Reasoning, which the user did not see", text),
};

const renderAside = (title, text) => renderDetails("details.aside", title, createElement("pre.content", {}, text));

/** Render a check result, a judge's finding or a comment. `suffix` follows the title. */
function renderFinding({ tone = "", title, severity, text, detail, quote, verified }, suffix) {
  const isUnverified = quote && !verified;
  return createElement(
    `div.finding.${isUnverified ? "warn" : tone}`,
    {},
    createElement("b", {}, title),
    severity && renderTag(severity, tone === "pass" ? "" : severity),
    isUnverified && renderTag("unverified: this quote is not in the conversation", "warn"),
    suffix,
    renderParagraph(text),
    renderParagraph(detail),
    quote && createElement("blockquote", { dir: "auto" }, renderEmphasis(`“${quote}”`)),
  );
}

/**
 * Render one turn with its events in their original order.
 *
 * `findings` are listed under it, and their evidence is highlighted, as are the search `terms`.
 * `link` is the turn's address, `isFailing` marks it as the cause of a failure, and `footer` is appended.
 */
function renderTurn(turn, { findings = [], terms = [], link, isFailing, footer } = {}) {
  const name = turn.number ? `Turn ${turn.number}` : "Greeting";
  const caption = [
    link ? createElement("a", { href: link }, name) : name,
    turn.latency && ` · replied in ${turn.latency}`,
  ];
  const element = createElement(
    `div.turn.${isFailing ? "failing" : ""}`,
    {},
    turn.new_session && createElement("p.divider", {}, "New session: the same user returns later"),
    createElement("p.caption", {}, caption, isFailing && renderTag("where it went wrong", "bad")),
    turn.user != null && renderBubble("user", turn.clicked ? "User clicked" : "User", { text: turn.user }),
    turn.attachments?.map((attachment) => renderChip("User attached", attachment)),
    turn.events.map((event) => EVENT_RENDERERS[event.type](event)),
    !turn.events.length && createElement("p.caption", {}, "No reply follows."),
    turn.handoffs && createElement("p.caption", {}, `Handed over to ${turn.handoffs.join(", ")}`),
    turn.data && renderAside("Other data in the response", turn.data),
  );
  const evidence = findings.flatMap((finding) => finding.evidence ?? []);
  for (const content of queryAll(".content", element)) {
    highlightPhrases(content, evidence, "evidence");
    highlightPhrases(content, terms, "match");
  }
  for (const details of queryAll("details", element)) {
    details.open = Boolean(details.querySelector("pre mark")) && !details.querySelector("summary mark");
  }
  element.append(...findings.map((finding) => renderFinding(finding)), footer ?? "");
  return isolateRightToLeftText(element);
}

/** Render the messages that the scenario supplied as earlier conversation. */
function renderHistory({ history }) {
  if (!history) return null;
  const renderExchange = ({ user, agent }) => [
    user && renderBubble("user", "User", { text: user }),
    agent && renderBubble("agent", "Agent", { text: agent }),
  ];
  const caption = createElement("p.caption", {}, "Earlier messages, supplied by the scenario and not scored");
  return isolateRightToLeftText(createElement("div.turn.history", {}, caption, history.map(renderExchange)));
}

/** Render how the conversation ended, and the state of the backend afterwards. */
function renderEnding({ ending, effects = {} }) {
  const renderEffect = ([name, text]) => [
    createElement("div.speaker", {}, `Backend check after the conversation: ${name}`),
    createElement("pre.content", {}, text),
  ];
  const divider = ending && createElement("p.divider", {}, createElement("bdi", {}, ending));
  return isolateRightToLeftText(
    createElement("div.turn.ending", {}, divider, Object.entries(effects).map(renderEffect)),
  );
}
