// Where conversations come from and where answers go: the review server, or this file and the browser's storage.
//
// A queue is "items" (a reviewer's own labels) or "disputes" (final decisions).
// An entry is { status, criteria, comments, revision }. A null status makes it a draft.

const pageData = JSON.parse(getById("data").textContent);

/** The entry was changed in another tab since this one loaded it. */
class ConflictError extends Error {
  constructor(entry) {
    super("This answer was changed in another tab or by another person.");
    this.entry = entry;
  }
}

class ConnectionError extends Error {}

// Browsers may forbid storage, above all under file://. Reading then returns null, and writing false.
function readStorage(key, area = "localStorage") {
  try {
    return JSON.parse(window[area].getItem(`personagate:${key}`));
  } catch {
    return null;
  }
}

function writeStorage(key, value, area = "localStorage") {
  try {
    window[area].setItem(`personagate:${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

// A length limit can cut an emoji in half, and the server rejects lone surrogates.
const encodeJson = (value) =>
  JSON.stringify(value, (_, part) => (typeof part === "string" ? part.toWellFormed() : part));

function downloadFile(blob, reviewer, extension) {
  const download = `labels-${reviewer.replace(/[^\p{L}\p{N}]+/gu, "-")}-${pageData.run}.${extension}`;
  createElement("a", { href: URL.createObjectURL(blob), download }).click();
}

/** Download the answered entries of `queues` as CSV. It holds nothing that the page does not display. */
function downloadCsv(queues, reviewer) {
  const rows = [["list", "number", "first_message", "label", "criteria", "comments"]];
  for (const [name, { items, labels, previews }] of Object.entries(queues)) {
    for (const [index, itemId] of items.entries()) {
      const { status, criteria, comments } = labels[itemId] ?? {};
      if (!status) continue;
      const answers = Object.entries(criteria).map(([text, met]) => `${met ? "met" : "not met"}: ${text}`);
      const notes = comments.map(describeComment).join("\n");
      const list = name === "items" ? `labels by ${reviewer}` : "final decisions";
      rows.push([list, index + 1, previews[itemId], status, answers.join("\n"), notes]);
    }
  }
  const nonTextCell = new RegExp(pageData.non_text_cell);
  const formatCell = (cell) =>
    typeof cell === "number" ? cell : `"${nonTextCell.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"`;
  const lines = rows.map((row) => `${row.map(formatCell).join(",")}\r\n`);
  downloadFile(new Blob(["\ufeff", ...lines], { type: "text/csv" }), reviewer, "csv");
}

class ServerStore {
  isOffline = false;
  isPersistent = true;

  listItems = (queue) => this.requestJson(`/${queue}`);
  loadItem = (queue, itemId) => this.requestJson(`/${queue}/${itemId}`);
  saveEntry = (queue, itemId, entry) => this.requestJson(`/${queue}/${itemId}/label`, entry);
  revealVerdict = (itemId) => this.requestJson(`/items/${itemId}/verdict`, {});

  async requestJson(path, body) {
    const text = body && encodeJson(body);
    const response = await fetch(`${path}?${new URLSearchParams({ reviewer: this.reviewer })}`, {
      method: body ? "POST" : "GET",
      headers: { "X-Token": new URLSearchParams(location.search).get("token") },
      body: text,
      keepalive: text?.length < 15_000, // lets a save outlive the page; browsers allow 64 kB
    }).catch(() => {
      throw new ConnectionError(
        "The review server is not answering. Start personagate review again; this page will reconnect.",
      );
    });
    if (response.status === 409) throw new ConflictError(await response.json());
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
}

class OfflineStore {
  isOffline = true;
  isPersistent = writeStorage("probe", true);
  hasUndownloadedLabels = false;
  fallback = new Map(); // used where the browser forbids storage

  getStorageKey(name) {
    return `${name === "items" ? "" : `${name}:`}${pageData.run}:${this.reviewer.toLowerCase()}`;
  }

  readValue(name) {
    const key = this.getStorageKey(name);
    return structuredClone(this.fallback.get(key)) ?? readStorage(key);
  }

  writeValue(name, value) {
    const key = this.getStorageKey(name);
    this.isPersistent = writeStorage(key, value);
    if (this.isPersistent) this.fallback.delete(key);
    else this.fallback.set(key, value);
  }

  async listItems(queue) {
    if (this.reviewer.toLowerCase() === "imported") throw new Error("Please give your own name.");
    const items = Object.entries(pageData[queue]);
    const previews = Object.fromEntries(items.map(([itemId, item]) => [itemId, item.preview]));
    return { reviewer: this.reviewer, items: Object.keys(previews), previews, labels: this.readEntries(queue) };
  }

  /** Return this browser's entries. A final decision that was exported with the page replaces an older entry. */
  readEntries(queue) {
    const entries = this.readValue(queue) ?? {};
    for (const [itemId, { answers }] of Object.entries(pageData[queue])) {
      const decision = answers?.find((answer) => answer.final);
      if (decision && !(Date.parse(entries[itemId]?.at) >= Date.parse(decision.created_at))) entries[itemId] = decision;
    }
    return entries;
  }

  async loadItem(queue, itemId) {
    if (queue === "disputes" && !["pass", "fail"].includes(this.readValue("items")?.[itemId]?.status)) {
      this.writeValue("viewed", { ...this.readValue("viewed"), [itemId]: true });
    }
    return pageData[queue][itemId];
  }

  async saveEntry(queue, itemId, entry) {
    const entries = this.readValue(queue) ?? {};
    const previous = this.readEntries(queue)[itemId];
    if (entry.revision != null && entry.revision !== (previous?.revision ?? "")) throw new ConflictError(previous);
    const wasLabelled = Boolean(previous?.status || previous?.wasLabelled);
    entries[itemId] = { ...entry, wasLabelled, at: new Date().toISOString(), revision: String(Math.random()) };
    this.writeValue(queue, entries);
    // A download also holds the labels of earlier exports, so it must state the largest sample among them.
    this.writeValue("sample", Math.max(pageData.sample, this.readValue("sample") ?? 0));
    this.hasUndownloadedLabels = true;
    return entries[itemId];
  }

  async downloadLabels() {
    const listAnswers = (queue) =>
      Object.fromEntries(
        Object.entries(this.readValue(queue) ?? {})
          .filter(([, { status, wasLabelled }]) => status || wasLabelled)
          .map(([itemId, { status, criteria, comments, at }]) => [itemId, { status, criteria, comments, at }]),
      );
    const sample = Math.max(pageData.sample, this.readValue("sample") ?? 0);
    const file = {
      format: 1,
      run: pageData.run,
      sample,
      reviewer: this.reviewer,
      labels: listAnswers("items"),
      decisions: listAnswers("disputes"),
      viewed_disputes: Object.keys(this.readValue("viewed") ?? {}),
    };
    downloadFile(new Blob([encodeJson(file)], { type: "application/json" }), this.reviewer, "json");
    this.hasUndownloadedLabels = false;
  }
}

const store = pageData.items ? new OfflineStore() : new ServerStore();
