// What checks, the judge and reviewers said about a transcript.

const getStatus = (passed) => (passed ? "pass" : "fail");
const splitQuote = (quote) => quote.split(/\.{3}|…/);

function describeCheck({ description, passed, failure_detail: detail, quote, severity, turn }) {
  const [tone, title] =
    passed == null ? ["", "! Not decided"] : passed ? ["pass", "✓ Check passed"] : ["fail", "✕ Check failed"];
  // Without a stored excerpt, the evidence is whatever the check's own sentences quote.
  const quotes = quote ? [quote] : [...`${description} ${detail}`.matchAll(/"([^"]+)"/g)].map((match) => match[1]);
  return { tone, title, severity, turn, text: description, detail, evidence: quotes.flatMap(splitQuote) };
}

function listVoteFindings({ issues, answers, passed, goal_evidence: goal }) {
  const findings = [
    ...(passed && goal ? [{ ...goal, tone: "pass", title: "✓ Goal achieved here" }] : []),
    ...issues.map((issue) => ({ ...issue, tone: issue.severity === "minor" ? "warn" : "fail", title: "✕ Issue" })),
    ...answers.map((answer) => ({
      ...answer,
      tone: getStatus(answer.met),
      title: answer.met ? "✓ Criterion met" : "✕ Criterion not met",
      text: answer.criterion,
      detail: answer.choice,
    })),
  ];
  return findings.map((finding) => ({ ...finding, evidence: finding.verified ? splitQuote(finding.quote) : [] }));
}

/** Merge the findings that several votes share. Met criteria are listed only with their vote. */
function listJudgeFindings(votes) {
  const findings = votes.flatMap((vote) =>
    listVoteFindings(vote).map((finding) => ({ ...finding, voteIndex: vote.index })),
  );
  const getIdentity = ({ turn, text, quote, severity }) => JSON.stringify([turn, text, quote, severity]);
  return [
    ...Map.groupBy(
      findings.filter(({ met }) => !met),
      getIdentity,
    ).values(),
  ].map((group) => {
    const [finding, voteCount] = [group[0], new Set(group.map(({ voteIndex }) => voteIndex)).size];
    // An unverified quote proves nothing about the turn that the judge named, so it is not attached to one.
    const turn = finding.quote && !finding.verified ? undefined : finding.turn;
    return {
      ...finding,
      turn,
      title: `${finding.title}, in ${voteCount} of the judge's ${formatCount(votes.length, "vote")}`,
    };
  });
}

function listFindings({ verdict, labels = [] }) {
  const comments = labels.flatMap((label) =>
    label.comments.map(({ turn, text, criterion }) => ({
      turn,
      title: `Comment by ${label.reviewer}`,
      text: criterion ? `${criterion}: ${text}` : text,
    })),
  );
  const failedChecks = (verdict?.checks ?? []).filter((check) => check.passed === false);
  return [...failedChecks.map(describeCheck), ...listJudgeFindings(verdict?.votes ?? []), ...comments];
}

const hasSplitVotes = (votes) => votes.some((vote) => vote.passed) && votes.some((vote) => vote.passed === false);

function getVoteStatus({ passed, error }) {
  if (passed != null) return getStatus(passed);
  return error ? "unreadable" : "not counted yet";
}

function summarizeVotes({ votes, judge_skipped: isSkipped } = {}) {
  if (isSkipped) return "The judge was not asked, because a check had already failed this attempt.";
  if (!votes?.length) return null;
  const groups = Map.groupBy(votes, getVoteStatus);
  const counts = [...groups].map(([status, group]) => `${group.length} ${status}`).join(", ");
  return `The judge's votes${hasSplitVotes(votes) ? " were split" : ""}: ${counts}.`;
}

function renderLinkedFinding(finding, key) {
  return renderFinding(
    finding,
    finding.turn != null && createElement("a", { href: `#${key}/${finding.turn}` }, `turn ${finding.turn}`),
  );
}

function renderVote(vote, key) {
  const goal = vote.goal_achieved != null && (vote.goal_achieved ? "goal achieved" : "goal not achieved");
  const details = [vote.model, vote.score != null && `score ${vote.score} of 10`, goal].filter(Boolean).join(" · ");
  const badge = vote.passed == null ? renderBadge("error", getVoteStatus(vote)) : renderBadge(getVoteStatus(vote));
  return createElement(
    "div.vote",
    {},
    createElement(
      "div",
      {},
      createElement("b", {}, `Vote ${vote.index + 1} `),
      badge,
      createElement("small", {}, ` ${details}`),
    ),
    [vote.error, vote.reasoning].map(renderParagraph),
    listVoteFindings(vote).map((finding) => renderLinkedFinding(finding, key)),
  );
}

function renderLabel({ reviewer, status, criteria, queue, final }, judgePassed) {
  const name =
    queue === "imported" ? "Label from the imported file" : final ? `Final decision by ${reviewer}` : reviewer;
  const disagrees = status !== "skip" && judgePassed != null && status !== getStatus(judgePassed);
  const warning = disagrees && renderTag(`disagrees with the judge, which said ${getStatus(judgePassed)}`, "warn");
  return createElement(
    "div.vote",
    {},
    createElement("div", {}, createElement("b", {}, createElement("bdi", {}, name), " "), renderBadge(status), warning),
    Object.entries(criteria).map(([text, met]) => renderParagraph(`${met ? "Met" : "Not met"}: ${text}`)),
  );
}

function renderSection(title, definition, items) {
  return items.length > 0 && [createElement("h3", {}, title, createElement("small", {}, ` ${definition}`)), items];
}

function renderVerdict({ checks, votes }, key) {
  return [
    renderSection(
      "Checks",
      "are fixed rules; no model is involved.",
      checks.map((check) => renderLinkedFinding(describeCheck(check), key)),
    ),
    renderSection(
      "The judge",
      "is a model that reads the conversation; the majority of its votes counts.",
      votes.map((vote) => renderVote(vote, key)),
    ),
  ];
}

function renderScoring({ verdict, labels, metadata }, key) {
  const renderPrevious = (previous, index) =>
    renderDetails(
      "details",
      [`Earlier verdict ${index + 1}, under rules that have since changed `, renderBadge(previous.status)],
      createElement("div.scoring", {}, renderParagraph(previous.reason), renderVerdict(previous, key)),
    );
  return createElement(
    "section.panel.padded.scoring",
    {},
    createElement("h2", {}, "How this conversation was scored"),
    renderSection(
      "Labels",
      "take precedence over the judge.",
      labels.map((label) => renderLabel(label, verdict?.judge_passed)),
    ),
    verdict && renderVerdict(verdict, key),
    verdict?.previous_verdicts.map(renderPrevious),
    renderDetails("details", "Session and test data", renderFields(metadata)),
  );
}
