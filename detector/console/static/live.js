// Keeps the console's pages current, and sends their forms to the API.
"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30000;
const LONGEST_HOLD_MS = 20000;
const CONTROLS = "a[href], button, summary";

// What the server last sent for each part, since the page's own copy changes as it is used.
const sent = new WeakMap(all("[data-live] > *").map((part) => [part, part.outerHTML]));
let latestRequest = 0;
let selectedAt = 0;

// Replacing a part would drop the selection in it, so it waits while that may still be copied.
function isHeld(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true) && Date.now() - selectedAt < LONGEST_HOLD_MS;
}
document.addEventListener("selectionchange", () => (selectedAt = Date.now()));

function swap(old, fresh) {
  if (sent.get(old) === fresh.outerHTML) return;
  if (old.matches("dialog[open], dialog:has(button:disabled)")) return; // it answers what it showed
  if (isHeld(old)) return (document.getElementById("held").hidden = false);
  sent.set(fresh, fresh.outerHTML);
  const identity = (control) => control.getAttribute("href") ?? control.dataset.url ?? control.dataset.fill ?? control.textContent;
  const focused = old.contains(document.activeElement) && identity(document.activeElement);
  const row = all(".row-link", old).indexOf(document.activeElement);
  const unfolded = all("details", old).map((details) => details.open);
  all("details", fresh).forEach((details, index) => (details.open = unfolded[index] ?? details.open));
  old.replaceWith(fresh);
  // The hunt list has a host in several rows, so the one in the same place comes first.
  const same = [...all(".row-link", fresh).slice(row, row + 1), ...all(CONTROLS, fresh)].find((control) => identity(control) === focused);
  (same ?? all(".row-link", fresh).slice(0, row + 1).at(-1))?.focus({ preventScroll: true });
}

function update(region, fresh) {
  const [oldParts, freshParts] = [[...region.children], [...fresh.children]];
  oldParts.slice(freshParts.length).forEach((part) => part.remove());
  freshParts.forEach((part, index) => swap(oldParts[index] ?? region.appendChild(document.createElement("i")), part));
}

async function refresh() {
  const request = ++latestRequest;
  let reached = false;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if ([401, 404].includes(response.status)) return document.querySelector("dialog[open]") ?? location.reload();
    document.getElementById("held").hidden = true;
    for (const region of all("[data-live]")) update(region, page.getElementById(region.id));
    reached = true;
  } catch { /* the banner says so */ }
  document.getElementById("unreachable").hidden = reached;
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

function applyFilters(form) {
  const query = String(new URLSearchParams([...new FormData(form)].filter(([, value]) => value)));
  history.replaceState(null, "", query ? `/?${query}` : "/");
  remember("queue", location.search);
  refresh();
}

function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  setTimeout(() => (element.textContent = ""), 3000);
}

async function send(form) {
  const fields = Object.fromEntries(new FormData(form));
  const headers = { "Content-Type": "application/json" };
  if (form.elements.token) headers.Authorization = `Bearer ${form.elements.token.value}`;
  if ("author" in fields) remember("author", fields.author);
  const unanswered = () => {
    const outcome = form.closest("dialog") ? " Nothing was saved, unless the audit trail shows it." : "";
    throw new Error(`The console does not answer.${outcome}`);
  };
  const request = { method: form.dataset.method, headers, body: JSON.stringify(fields) };
  const response = await fetch(form.action, request).catch(unanswered);
  if (response.status === 401 && form.elements.token) throw new Error("That is not the token.");
  if (response.status === 401 && form.closest("dialog")) throw new Error("You are signed out, so nothing was saved.");
  if (!response.ok && response.status !== 401) throw new Error((await response.json().catch(unanswered)).error);
  if (form.dataset.then === "reload") return location.reload();
  form.closest("dialog").close();
  toast(form.dataset.done);
  dispatchEvent(new Event("answered"));
  refresh();
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "filters" && !form.dataset.method) return;
  event.preventDefault();
  if (form.id === "filters") return applyFilters(form);
  const button = form.querySelector("button:not([type])");
  button.disabled = true;
  try {
    await send(form);
  } catch ({ message }) {
    const sentence = message.replace(/^(nothing|the) /, (word) => word[0].toUpperCase() + word.slice(1));
    all(".problem", form).forEach((problem) => (problem.textContent = sentence));
    toast(form.querySelector(".problem") ? "" : sentence);
    form.closest("dialog:not([open])")?.showModal();
  }
  button.disabled = false;
});

// Whoever leaves now would never hear that the answer failed.
addEventListener("beforeunload", (event) => document.querySelector("dialog button:disabled") && event.preventDefault());

const filters = document.getElementById("filters");
if (filters) {
  let typing;
  remember("queue", location.search);
  filters.addEventListener("change", () => applyFilters(filters));
  filters.elements.q.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilters, 200, filters);
  });
}
if (document.querySelector("[data-live]")) setTimeout(keepRefreshing, REFRESH_MS);
