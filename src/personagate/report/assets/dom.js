// DOM helpers for the report and the review page. Strings only become text nodes, so data can never become markup.

const STATUS_ICONS = { pass: "✓", fail: "✕", error: "!", pending: "…", skip: "–", uncounted: "↻" };
const RTL_LETTER = "[\\p{sc=Arabic}\\p{sc=Hebrew}\\p{sc=Syriac}\\p{sc=Thaana}\\p{sc=Nko}]";
// From the first right-to-left letter to the last one inside the same quotation, plus trailing identifiers.
const RTL_RUN = new RegExp(`${RTL_LETTER}(?:[^"“”\\n]*${RTL_LETTER})?\\p{M}*(?: [\\w#-]*\\d[\\w-]*)*[.!?]?`, "gu");
const MAX_HIGHLIGHTS = 200; // per phrase and element

const getById = (id) => document.getElementById(id);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Create an element from "tag.class". Function attributes are listeners. Falsy attributes and children are omitted. */
function createElement(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** Render the **bold** passages of a sentence that quotes an agent. Other asterisks, as in "**** 1234", are kept. */
function renderEmphasis(text) {
  const parts = text.split(/(?<![*\w])\*\*([^\s*](?:[^*\n]*[^\s*])?)\*\*(?![*\w])/);
  return parts.map((part, index) => (index % 2 ? createElement("b", {}, part) : part));
}

const renderParagraph = (text) => text && createElement("p", { dir: "auto" }, renderEmphasis(text));
const renderTag = (text, tone = "") => [" ", createElement(`span.tag.${tone}`, {}, text), " "];
const renderBadge = (status, text = status) =>
  createElement(`span.badge.${status}`, {}, `${STATUS_ICONS[status]} ${text}`);
const renderButton = (text, click, attributes = {}) =>
  createElement("button", { type: "button", click, ...attributes }, text);

function renderDetails(selector, summary, ...body) {
  return createElement(selector, {}, createElement("summary", {}, summary), body);
}

/** Render the non-empty values of `fields` as a definition list. */
function renderFields(fields) {
  const renderField = ([name, text]) =>
    text && [createElement("dt", {}, name), createElement("dd", { dir: "auto" }, text)];
  return createElement("dl.fields", {}, Object.entries(fields).map(renderField));
}

function listTextNodes(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

/** Move the characters of the text `node` from `start` to `end` into `wrapper`. `node` keeps those before `start`. */
function wrapText(node, start, end, wrapper) {
  node.splitText(end);
  const middle = node.splitText(start);
  middle.replaceWith(wrapper);
  wrapper.append(middle);
}

/** Isolate right-to-left passages in left-to-right text, where a Latin identifier would swap their halves. */
function isolateRightToLeftText(root) {
  for (const node of listTextNodes(root)) {
    const matches = [...node.data.matchAll(RTL_RUN)];
    if (!matches.length || node.parentElement.matches(":dir(rtl), svg *, option")) continue;
    for (const { index, 0: text } of matches.reverse()) {
      wrapText(node, index, index + text.length, createElement("bdi", { dir: "rtl" }));
    }
  }
  return root;
}

/** Return the letters and digits of `nodes` in lower case, and the node and offsets that each one came from. */
function indexLetters(nodes) {
  let letters = "";
  const positions = [];
  for (const node of nodes) {
    for (const { index, 0: letter } of node.data.matchAll(/[\p{L}\p{N}\p{M}]/gu)) {
      letters += letter.normalize("NFD").toLowerCase();
      while (positions.length < letters.length) positions.push({ node, start: index, end: index + letter.length });
    }
  }
  return { letters, positions };
}

/** Mark each of `phrases` in `root`, across elements, ignoring letter case, spacing, punctuation and emphasis. */
function highlightPhrases(root, phrases, className) {
  for (const phrase of phrases) {
    const needle = indexLetters([{ data: phrase }]).letters;
    if (!needle) continue;
    const { letters, positions } = indexLetters(listTextNodes(root));
    const ranges = [];
    let index = letters.indexOf(needle);
    for (let count = 0; index >= 0 && count < MAX_HIGHLIGHTS; count++) {
      // Evidence starts at a word, so that a quoted "no" does not mark "know".
      const { node: firstNode, start } = positions[index];
      const isInsideWord = className === "evidence" && /[a-z\d]/i.test(firstNode.data[start - 1] ?? "");
      const matched = isInsideWord ? [] : positions.slice(index, index + needle.length);
      for (const [node, group] of Map.groupBy(matched, (item) => item.node)) {
        ranges.push([node, group[0].start, group.at(-1).end]);
      }
      index = letters.indexOf(needle, index + needle.length);
    }
    for (const [node, start, end] of ranges.reverse()) {
      if (end <= node.length) wrapText(node, start, end, createElement(`mark.${className}`, {}));
    }
  }
}

/** Copy `text`, and report the outcome on `button`. */
async function copyText(text, button) {
  const caption = (button.dataset.caption ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = caption), 1500);
  } catch {
    prompt("This browser does not allow copying. Copy the text from here:", text);
  }
}

/** Expose the height of the sticky `header` to CSS, so that scrolling never hides a target under it. */
function trackHeaderHeight(header) {
  const updateHeight = () => document.documentElement.style.setProperty("--header-height", `${header.offsetHeight}px`);
  new ResizeObserver(updateHeight).observe(header);
  return updateHeight;
}
