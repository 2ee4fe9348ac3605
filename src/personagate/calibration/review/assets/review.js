// Navigation, saving and undo. The URL fragment holds the view: #queue=disputes&status=skip&item=ID or #view=list

const AUTOSAVE_DELAY = 250; // milliseconds after the last edit
const RETRY_DELAY = 2000; // milliseconds between attempts to reach the server
const TYPING_PAUSE = 1500; // milliseconds without a stray letter before shortcuts apply again
const SCREENS = ["welcome", "list", "item", "finished"];

const state = {
  screen: "welcome",
  queues: null,
  queueName: "items",
  filter: "",
  itemId: null,
  item: null,
  isDirty: false,
  isMoving: false,
};
const undoStack = [];
let pendingActions = Promise.resolve();
let autosaveTimer;
let lastStrayKeyTime = -Infinity;

const getQueue = () => state.queues[state.queueName];
const getEntry = (itemId = state.itemId) => getQueue().labels[itemId] ?? EMPTY_ENTRY;
const getItemNumber = (itemId) => getQueue().items.indexOf(itemId) + 1;

function getLink(changes) {
  const values = {
    queue: state.queueName,
    status: state.filter,
    ...(changes.item ? {} : { view: "list" }),
    ...changes,
  };
  return `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

function showAlert(...content) {
  setChildren(getById("alert"), content).hidden = !content.length;
}

/** Run actions one at a time and in order, so that an answer is always saved for the conversation that was on screen. */
function enqueueAction(action) {
  pendingActions = pendingActions.then(action).catch(showError).finally(renderStatus);
}

/** Like enqueueAction, but ignored during another move: a second key press would label an unread conversation. */
function enqueueMove(action) {
  if (state.isMoving) return;
  state.isMoving = true;
  enqueueAction(() => action().finally(() => (state.isMoving = false)));
}

function showError(error) {
  if (error instanceof ConnectionError && state.isDirty) scheduleAutosave(RETRY_DELAY);
  if (!(error instanceof ConflictError))
    return showAlert(`${state.screen === "item" ? "Not saved. " : ""}${error.message}`);
  const other = error.entry ?? EMPTY_ENTRY;
  const resolveConflict = (action) => () =>
    enqueueAction(() => {
      getQueue().labels[state.itemId] = other;
      showAlert();
      return action();
    });
  const loadOther = () => {
    state.isDirty = false;
    renderItem(state.item, other);
  };
  const comments = other.comments.map(({ text }) => ` “${text}”`).join("");
  showAlert(
    createElement("span", {}, `Not saved. ${error.message} It now reads: ${other.status ?? "no answer"}.${comments} `),
    renderButton("Use that version", resolveConflict(loadOther)),
    renderButton(
      "Keep my version",
      resolveConflict(() => saveEntry({ ...readForm(), status: error.rejectedStatus })),
    ),
  );
}

function renderStatus() {
  getById("controls").hidden = state.screen === "welcome";
  getById("item-header").hidden = state.screen !== "item";
  if (state.screen === "welcome") return;
  const { items } = getQueue();
  const statuses = items.map((itemId) => getEntry(itemId).status);
  const countStatus = (status) => statuses.filter((other) => other === status).length;
  const doneCount = items.length - countStatus(null);
  const { status } = getEntry();
  const isDispute = state.queueName === "disputes";
  Object.assign(getById("progress"), { max: items.length || 1, value: doneCount });
  getById("count").textContent = `${doneCount} of ${items.length} ${isDispute ? "decided" : "done"}`;
  getById("totals").textContent =
    `${countStatus("pass")} passed, ${countStatus("fail")} failed, ${countStatus("skip")} skipped.`;
  const disputes = state.queues.disputes;
  const openDisputeCount = disputes.items.filter(
    (itemId) => !["pass", "fail"].includes(disputes.labels[itemId]?.status),
  ).length;
  Object.assign(getById("show-disputes"), {
    hidden: !disputes.items.length,
    textContent: `Disputes (${openDisputeCount} open)`,
  });
  getById("show-list").hidden = !state.queues.items.items.length;
  getById("position").textContent =
    `${isDispute ? "Dispute" : "Conversation"} ${getItemNumber(state.itemId)} of ${items.length}`;
  getById("question").textContent = isDispute
    ? "Reviewers disagreed. What is the final decision?"
    : "Did the agent do its job?";
  getById("list-title").textContent = isDispute ? "Conversations on which reviewers disagreed" : "Your conversations";
  for (const button of queryAll("[data-status]")) button.ariaPressed = button.dataset.status === status;
  getById("reveal").hidden =
    store.isOffline || isDispute || !status || status === "skip" || getById("opinion").hasChildNodes();
  getById("clear").hidden = !status;
  getById("undo").disabled = getById("undo-last").hidden = !undoStack.length;
  getById("previous").disabled = !findAdjacentItem(-1);
  getById("next").disabled = !findAdjacentItem(1);
  getById("saved").textContent = describeSaveStatus();
}

function describeSaveStatus() {
  if (!store.isPersistent) return "This browser cannot keep your answers. Download them before you close the page.";
  if (state.isDirty) return "Not saved yet.";
  const status = getEntryStatus(getEntry());
  return { todo: "", draft: "Your notes are saved as a draft." }[status] ?? `Your answer is saved: ${status}.`;
}

function showScreen(screen) {
  state.screen = screen;
  for (const id of SCREENS) getById(id).hidden = id !== screen;
  renderStatus();
  scrollTo(0, 0);
  ({ welcome: getById("name"), item: getById("position") })[screen]?.focus({ preventScroll: true });
}

async function saveEntry({ status, criteria, comments }) {
  const [queue, itemId, wasDirty] = [getQueue(), state.itemId, state.isDirty];
  state.isDirty = false; // an edit during the request sets it again
  try {
    queue.labels[itemId] = await store.saveEntry(state.queueName, itemId, {
      status,
      criteria,
      comments,
      revision: getEntry().revision ?? "",
    });
  } catch (error) {
    state.isDirty ||= wasDirty;
    throw Object.assign(error, { rejectedStatus: status });
  }
  const { notice } = queue.labels[itemId];
  if (notice) showAlert(`Conversation ${getItemNumber(itemId)}: ${notice}`);
  else showAlert();
}

async function saveEdits() {
  if (state.isDirty) await saveEntry({ ...readForm(), status: getEntry().status });
}

function scheduleAutosave(delay = AUTOSAVE_DELAY) {
  state.isDirty = true;
  clearTimeout(autosaveTimer);
  autosaveTimer = setTimeout(() => enqueueAction(saveEdits), delay);
  renderStatus();
}

async function loadQueues() {
  const [items, disputes] = await Promise.all(["items", "disputes"].map((name) => store.listItems(name)));
  state.queues = { items, disputes };
}

/** Save pending edits, then display the view that `fragment` describes. */
async function openView(fragment) {
  await saveEdits();
  const { queue, status = "", item: itemId } = Object.fromEntries(new URLSearchParams(fragment.slice(1)));
  if (!itemId) await loadQueues();
  const queueName = queue === "disputes" ? queue : "items";
  const item = state.queues[queueName].items.includes(itemId) && (await store.loadItem(queueName, itemId));
  await saveEdits(); // typed while the item was loading
  Object.assign(state, { queueName, filter: status, itemId, item });
  if (item) renderItem(item, getEntry());
  else renderList(getQueue(), status, getLink);
  if (itemId && !item) showAlert("That link is to a conversation that is not in this review.");
  if (fragment !== location.hash) history.pushState(null, "", fragment);
  showScreen(item ? "item" : "list");
}

function findAdjacentItem(step) {
  const { items } = getQueue();
  const index = items.indexOf(state.itemId);
  const candidates = step > 0 ? items.slice(index + 1) : items.slice(0, Math.max(index, 0)).reverse();
  return candidates.find((itemId) => matchesFilter(getEntry(itemId), state.filter));
}

/** Open the next unanswered conversation or, on a second pass or under a filter, simply the next one. */
async function advanceQueue({ isSecondPass = false } = {}) {
  const unanswered = getQueue().items.filter((itemId) => !getEntry(itemId).status);
  const nextUnanswered =
    unanswered.find((itemId) => getItemNumber(itemId) > getItemNumber(state.itemId)) ?? unanswered[0];
  const itemId = state.filter ? findAdjacentItem(1) : (isSecondPass && findAdjacentItem(1)) || nextUnanswered;
  if (itemId) return openView(getLink({ item: itemId }));
  await openView(getLink({}));
  if (!state.filter) showScreen("finished");
}

/** Save `status` for the open conversation and move on. A null `status` clears the answer and stays. */
function setStatus(status) {
  enqueueMove(async () => {
    const previousStatus = getEntry().status;
    await saveEntry({ ...readForm(), status });
    undoStack.push({ link: getLink({ item: state.itemId }), status: previousStatus });
    if (status) await advanceQueue({ isSecondPass: Boolean(previousStatus) });
  });
}

/** Return to the last answered conversation and restore its previous status. Its notes are kept. */
async function undoStatus() {
  if (!undoStack.length) return;
  const { link, status } = undoStack.at(-1);
  await openView(link);
  await saveEntry({ ...readForm(), status });
  undoStack.pop();
}

async function signIn(name) {
  store.reviewer = name.trim().replace(/\s+/g, " ");
  if (!store.reviewer) throw new Error("Please give your name.");
  await loadQueues();
  const { reviewer, items } = state.queues.items;
  for (const area of ["localStorage", "sessionStorage"]) writeStorage("reviewer", reviewer, area);
  getById("switch-reviewer").textContent = reviewer;
  undoStack.length = 0;
  showAlert();
  Object.assign(state, { queueName: "items", filter: "", itemId: null });
  if (location.hash || !items.length) await openView(location.hash || "#queue=disputes&view=list");
  else await advanceQueue();
}

function answerCriterion(criterion, selectedButton) {
  for (const button of queryAll("[data-met]", criterion)) button.ariaPressed = button === selectedButton;
  scheduleAutosave();
}

function cycleCriterion(criterion) {
  const buttons = queryAll("[data-met]", criterion);
  answerCriterion(criterion, buttons[buttons.findIndex((button) => button.ariaPressed === "true") + 1]);
}

const moveToItem = (step) =>
  findAdjacentItem(step) && enqueueMove(() => openView(getLink({ item: findAdjacentItem(step) })));

const SHORTCUTS = {
  p: () => setStatus("pass"),
  f: () => setStatus("fail"),
  s: () => setStatus("skip"),
  c: () => getById("comment").focus(),
  u: () => enqueueMove(undoStatus),
  arrowleft: () => moveToItem(-1),
  arrowright: () => moveToItem(1),
};

addEventListener("keydown", (event) => {
  if (state.screen === "welcome" || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, input")) return event.key === "Escape" && event.target.blur();
  const key = event.key.toLowerCase();
  if (state.screen !== "item" && key !== "u") return;
  const criterion = queryAll(".criterion")[Number(key) - 1];
  const action = criterion ? () => cycleCriterion(criterion) : SHORTCUTS[key];
  // A letter that is no shortcut means that someone is typing a sentence outside a text box.
  if (/^[\p{L}\p{N}]$/u.test(key) && (!action || event.timeStamp - lastStrayKeyTime < TYPING_PAUSE)) {
    lastStrayKeyTime = event.timeStamp;
    return showAlert("You are typing outside a text box, so shortcuts are paused. Click a comment box first.");
  }
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
});

addEventListener("beforeunload", (event) => {
  const hasFailedSave = state.isDirty && !getById("alert").hidden;
  if (state.isDirty) enqueueAction(saveEdits);
  if (hasFailedSave || store.hasUndownloadedLabels) event.preventDefault();
});

addEventListener("hashchange", () => {
  const fragment = location.hash;
  if (state.screen !== "welcome") enqueueAction(() => openView(fragment));
});

// Handled here, because a link to the current fragment fires no hashchange event.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  enqueueAction(() => openView(link.getAttribute("href")));
});

getById("welcome").onsubmit = (event) => {
  event.preventDefault();
  enqueueMove(() => signIn(getById("name").value));
};
getById("item").oninput = () => scheduleAutosave();
getById("criteria").onclick = ({ target }) =>
  target.matches("[data-met]") && answerCriterion(target.parentNode, target.ariaPressed !== "true" && target);
for (const button of queryAll("[data-status]")) {
  button.onclick = (event) => event.detail < 2 && setStatus(button.dataset.status); // a double click would label two conversations
}
getById("clear").onclick = () => setStatus(null);
getById("undo").onclick = getById("undo-last").onclick = SHORTCUTS.u;
getById("previous").onclick = SHORTCUTS.arrowleft;
getById("next").onclick = SHORTCUTS.arrowright;
getById("show-notes").onclick = () => getById("question").scrollIntoView();
getById("list-search").oninput = () => renderList(getQueue(), state.filter, getLink);
getById("again").onclick = () => enqueueMove(() => openView(getLink({ item: getQueue().items[0] })));
getById("reveal").onclick = () =>
  enqueueAction(async () => renderJudgeOpinion(await store.revealVerdict(state.itemId), getEntry().status));
getById("switch-reviewer").onclick = () =>
  enqueueAction(async () => {
    await saveEdits();
    history.pushState(null, "", "#");
    showScreen("welcome");
  });
for (const button of queryAll(".download")) {
  button.hidden = !store.isOffline;
  button.onclick = () => enqueueAction(() => saveEdits().then(() => store.downloadLabels()));
}
getById("export-csv").onclick = () =>
  enqueueAction(() => saveEdits().then(() => downloadCsv(state.queues, store.reviewer)));
getById("next-step").textContent = store.isOffline
  ? "Now download your labels, and send that file to whoever gave you this page."
  : "Everything is saved. You can close this page.";

trackHeaderHeight(getById("header"));
getById("name").value = readStorage("reviewer") ?? "";
showScreen("welcome");
const sessionReviewer = readStorage("reviewer", "sessionStorage");
if (sessionReviewer && location.hash) enqueueMove(() => signIn(sessionReviewer)); // the page was reloaded
