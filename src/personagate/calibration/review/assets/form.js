// Render one conversation with its answer form, and read the form.

const EMPTY_ENTRY = { status: null, criteria: {}, comments: [], revision: "" };

/** Render a button that opens a text box. `subject` is { turn } or { criterion }. */
function renderCommentBox(title, subject, comments) {
  const value =
    comments.find((comment) => Object.entries(subject).every(([key, item]) => comment[key] === item))?.text ?? "";
  const textarea = createElement("textarea", {
    rows: 2,
    maxlength: 5000,
    dir: "auto",
    "aria-label": title,
    placeholder: title,
  });
  Object.assign(textarea, { value, subject, hidden: !value });
  const openTextarea = ({ target }) => {
    target.hidden = true;
    textarea.hidden = false;
    textarea.focus();
  };
  return createElement("div.comment-box", {}, !value && renderButton(title, openTextarea, { class: "link" }), textarea);
}

function renderCriterion([name, description], index, entry) {
  const renderAnswer = (met) =>
    createElement(
      `button.${met ? "pass" : "fail"}`,
      { type: "button", "data-met": String(met), "aria-pressed": String(entry.criteria[name] === met) },
      met ? "Yes" : "No",
    );
  const element = createElement(
    "div.criterion",
    { role: "group", "aria-label": description },
    createElement("p", { dir: "auto" }, `${description} `, index < 9 && createElement("kbd", {}, `${index + 1}`)),
    [true, false].map(renderAnswer),
    renderCommentBox("Comment on this", { criterion: name }, entry.comments),
  );
  return Object.assign(element, { criterionName: name });
}

const renderCriterionAnswers = (criteria) =>
  Object.entries(criteria).map(([name, met]) => renderParagraph(`${met ? "Yes" : "No"}: ${name}`));

const describeComment = ({ text, turn, criterion }) =>
  `${turn != null ? `Turn ${turn}: ` : criterion ? `${criterion}: ` : ""}${text}`;

function renderReviewerAnswer({ reviewer, status, first_status: firstStatus, criteria, comments, final }) {
  const name = createElement("b", {}, final && "Final decision by ", createElement("bdi", {}, reviewer));
  const change = firstStatus === "skip" ? "answered after reading the others" : `first answered ${firstStatus}`;
  const tag = !final && firstStatus !== status && renderTag(change, "warn");
  return createElement(
    "div.answer",
    {},
    createElement("div", {}, name, " ", renderBadge(status), tag),
    comments.map(describeComment).map(renderParagraph),
    renderCriterionAnswers(criteria),
  );
}

function renderItem(item, entry) {
  getById("goal").textContent = item.goal;
  const background = { "The user": item.persona, "The user wants": item.want, "The user knows": item.context };
  setChildren(getById("background"), renderFields(background)).hidden = !Object.values(background).some(Boolean);
  const renderFooter = ({ number }) => renderCommentBox(`Comment on turn ${number}`, { turn: number }, entry.comments);
  setChildren(
    getById("turns"),
    renderHistory(item),
    item.turns.map((turn) => renderTurn(turn, { footer: renderFooter(turn) })),
    renderEnding(item),
    !item.tools_visible &&
      createElement(
        "div.turn",
        {},
        createElement("p.caption", {}, "The agent's tool calls were not recorded, so it may have made some."),
      ),
  );
  setChildren(getById("answers"), item.answers?.map(renderReviewerAnswer));
  setChildren(
    getById("criteria"),
    Object.entries(item.criteria).map((criterion, index) => renderCriterion(criterion, index, entry)),
  );
  getById("guide").hidden = !item.guide;
  setChildren(
    getById("guide-text"),
    item.guide?.markdown?.map(renderMarkdownNode) ?? renderParagraph(item.guide?.text),
  );
  getById("comment").value = entry.comments.find(({ turn, criterion }) => turn == null && !criterion)?.text ?? "";
  setChildren(getById("opinion"));
  isolateRightToLeftText(getById("item"));
}

function renderJudgeOpinion({ passed, reasoning, criteria }, status) {
  if (passed === null)
    return setChildren(getById("opinion"), renderParagraph("The judge gave no verdict on this conversation."));
  const title = `The judge ${passed === (status === "pass") ? "agrees" : "disagrees"}: ${passed ? "pass" : "fail"}.`;
  const note = createElement(
    "p.caption",
    {},
    "You may change your answer. The judge is measured against the one that you gave first.",
  );
  isolateRightToLeftText(
    setChildren(
      getById("opinion"),
      createElement("b", {}, title),
      renderParagraph(reasoning),
      renderCriterionAnswers(criteria),
      note,
    ),
  );
}

function readForm() {
  const answers = queryAll('.criterion [aria-pressed="true"]').map((button) => [
    button.parentNode.criterionName,
    button.dataset.met === "true",
  ]);
  const comments = queryAll("#item textarea").map((textarea) => ({ ...textarea.subject, text: textarea.value.trim() }));
  return { criteria: Object.fromEntries(answers), comments: comments.filter((comment) => comment.text) };
}
