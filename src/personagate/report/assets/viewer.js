// The view of one conversation: its scenario, the attempts, and the turns aligned with a reference conversation.

const ATTEMPT_OUTCOMES = { pass: "passed", fail: "failed", error: "could not be scored" };
const LABEL_EFFECTS = {
  confirmed: "A label confirms this verdict.",
  overruled: "A label overruled the verdict, and the label counts.",
  decided: "A label decided this result.",
  disputed: "Reviewers disagree about this conversation.",
};

function renderAttemptLinks(scenario, currentKey) {
  const renderLink = (key) => {
    const { status = "uncounted", person } = scenario.attempts[key] ?? {};
    const title = `Attempt ${getAttemptNumber(key)}: ${ATTEMPT_OUTCOMES[status] ?? "not counted"}`;
    const attributes = { href: `#${key}`, title, "aria-current": key === currentKey && "page" };
    return createElement(
      `a.dot.${status}.${person ? "labelled" : ""}`,
      attributes,
      `${STATUS_ICONS[status]} ${getAttemptNumber(key)}`,
    );
  };
  return createElement(
    "nav.dots.attempts",
    { "aria-label": "Attempts" },
    createElement("small", {}, "Attempts"),
    scenario.keys.map(renderLink),
  );
}

function renderScenarioHeader(scenario, row, goal) {
  const cloneAll = (selector) => queryAll(selector, row).map((element) => [element.cloneNode(true), " "]);
  const { Goal = goal, ...fields } = scenario.fields;
  const copyButton = renderButton("Copy", ({ target }) => copyText(scenario.command, target));
  const command = createElement(
    "p.command",
    {},
    createElement("small", {}, "Run it again"),
    createElement("code", {}, scenario.command),
    copyButton,
  );
  return createElement(
    "header.panel.padded",
    {},
    createElement("h1", { tabindex: "-1" }, createElement("bdi", {}, scenario.id), " ", cloneAll(".badge, .tag")),
    cloneAll(".summary > p"),
    createElement("p", {}, cloneAll(".rate small")),
    Goal && createElement("p", {}, "Goal: ", createElement("bdi", {}, Goal)),
    renderDetails("details", "About this scenario", renderFields(fields), scenario.command && command),
  );
}

/** Return the outcome of a transcript in words, followed by sentences that explain it. */
function describeAttempt(block, attempt) {
  if (attempt)
    return [
      ATTEMPT_OUTCOMES[attempt.status],
      attempt.reason,
      LABEL_EFFECTS[attempt.person]?.replace(
        "A label",
        attempt.label_source === "imported" ? "An imported label" : "A reviewer's label",
      ),
    ];
  if (block.fault_source === "simulator")
    return ["voided", "The simulated user made a mistake, so this conversation does not count."];
  return ["not counted", block.verdict?.reason ?? "This conversation has not been scored."];
}

/** Render `block` and `reference` as rows that each hold the same turn of both. */
function renderAlignedTurns(block, reference, renderOwnTurn) {
  const renderRow = (own, other, name, id) => {
    const toggleReference = ({ target }) => (target.ariaExpanded = target.parentNode.classList.toggle("expanded"));
    const toggle =
      other &&
      name &&
      renderButton(`Compare with ${name} of ${reference.name}`, toggleReference, {
        class: "compare",
        "aria-expanded": "false",
      });
    return (
      (own || other) &&
      createElement(
        "div.turn-row",
        { id, tabindex: id && "-1" },
        own || createElement("div", {}),
        toggle,
        other && createElement("div.reference", {}, other),
      )
    );
  };
  const [ownTurns, otherTurns] = [block, reference?.block].map(
    (side) => new Map(side?.turns.map((turn) => [turn.number, turn])),
  );
  const numbers = [...new Set([...ownTurns.keys(), ...otherTurns.keys()])].sort((first, second) => first - second);
  const renderTurnRow = (number) => {
    const [own, other] = [ownTurns.get(number), otherTurns.get(number)];
    return renderRow(own && renderOwnTurn(own), other && renderTurn(other), `turn ${number}`, `turn-${number}`);
  };
  return [
    renderRow(renderHistory(block), reference && renderHistory(reference.block)),
    numbers.map(renderTurnRow),
    renderRow(renderEnding(block), reference && renderEnding(reference.block)),
  ];
}

function renderConversation(scenario, key, block, terms) {
  if (!block?.turns)
    return createElement("p.notice.warn", {}, block?.unreadable ?? "This attempt has no saved conversation.");
  const attempt = scenario.attempts[key];
  const [status, findings] = [attempt?.status ?? "uncounted", listFindings(block)];
  const [outcome, ...sentences] = describeAttempt(block, attempt);
  const candidate = status === "fail" && scenario.reference;
  const referenceBlock = candidate && (candidate.block ?? readBlock(candidate.key));
  const reference = referenceBlock?.turns ? { ...candidate, block: referenceBlock } : undefined;
  const renderOwnTurn = (turn) =>
    renderTurn(turn, {
      findings: findings.filter((finding) => finding.turn === turn.number),
      terms,
      link: `#${key}/${turn.number}`,
      isFailing: status === "fail" && attempt.turn === turn.number,
    });
  const renderHeading = (className, title, lines) =>
    createElement(`header.${className}`, {}, createElement("h2", {}, title), lines.map(renderParagraph));
  const otherFindings = findings.filter((finding) => !block.turns.some((turn) => turn.number === finding.turn));
  return [
    createElement(
      `article.panel.conversation.${reference ? "compared" : ""}`,
      {},
      createElement(
        "div.turn-row.headings",
        {},
        renderHeading(status, `${STATUS_ICONS[status]} Attempt ${getAttemptNumber(key)}: ${outcome}`, [
          ...sentences,
          summarizeVotes(block.verdict),
        ]),
        reference &&
          renderHeading(`reference.${reference.status}`, `${STATUS_ICONS[reference.status]} ${reference.title}`, [
            reference.note,
          ]),
      ),
      renderAlignedTurns(block, reference, renderOwnTurn),
      otherFindings.length > 0 &&
        createElement(
          "div.turn",
          {},
          otherFindings.map((finding) => renderFinding(finding)),
        ),
    ),
    renderScoring(block, key),
  ];
}

/** Return the scenario, key and content for a scenario's slug or a transcript key, or null if the report has neither. */
function renderViewer(target, terms) {
  const slug = getSlug(target);
  const [scenario, row] = [readBlock(slug), getById(`row-${slug}`)];
  if (!scenario || !row) return null;
  const key = target === slug ? (scenario.first_key ?? scenario.keys.at(0)) : target;
  const block = readBlock(key);
  const content = [
    renderScenarioHeader(scenario, row, block?.goal),
    renderAttemptLinks(scenario, key),
    renderConversation(scenario, key, block, terms),
  ];
  return { scenario, row, key, content };
}
