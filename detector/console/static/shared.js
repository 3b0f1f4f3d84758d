// What the console and the report share: theme, keys, dialogs, copying, and the report's search.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const visible = (selector) => all(selector).filter((element) => element.offsetParent);

// Storage is refused for files and under some privacy settings.
function recall(key) {
  try { return localStorage.getItem(key) ?? ""; } catch { return ""; }
}
function remember(key, value) {
  try { localStorage.setItem(key, value); } catch { /* it then lasts for this page */ }
}

document.documentElement.dataset.theme = recall("theme");

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  remember("theme", (dataset.theme = dark ? "light" : "dark"));
}

function openDialog({ dataset }) {
  const dialog = document.getElementById(dataset.dialog);
  const form = dialog.querySelector("form");
  if (form.querySelector("button:disabled")) return dialog.showModal(); // it is still being sent
  form.reset();
  all(".problem", form).forEach((problem) => (problem.textContent = ""));
  if (form.elements.author) form.elements.author.value = recall("author");
  if (dataset.url) form.action = dataset.url;
  all("[data-subject]", form).forEach((subject) => (subject.textContent = dataset.subject));
  for (const [name, value] of Object.entries(JSON.parse(dataset.fill ?? "{}"))) {
    if (form.elements[name]) form.elements[name].value = value ?? "";
  }
  dialog.showModal();
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(code); // a page on plain HTTP has no clipboard
  }
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-theme-switch]")) switchTheme();
  if (button?.matches("[data-dialog]")) openDialog(button);
  if (button?.matches("[data-close]")) button.closest("dialog").close();
  if (button?.matches("[data-copy]")) copy(button);
  if (!target.closest("a, button") && getSelection().isCollapsed) target.closest("tr")?.querySelector(".row-link")?.click();
});

const rowButton = (key) => all("tr:focus-within [data-row-key]").find((button) => button.dataset.rowKey === key);

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    event.target.blur();
  } else if (event.key === "j" || event.key === "k") {
    const links = visible(".row-link");
    const next = links.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1);
    links[Math.max(0, Math.min(next, links.length - 1))]?.focus();
  } else if (rowButton(event.key)) {
    openDialog(rowButton(event.key));
  } else {
    const control = visible("[data-key]").find((element) => element.dataset.key === event.key);
    if (!control) return;
    control.focus();
    control.click();
  }
  event.preventDefault();
});

addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-sifts]")) return;
  // A service or an address must match whole, or tcp/22 would find tcp/2222.
  const whole = /^([a-z]+\/\d+|(\d+\.){3}\d+)$/;
  const words = form.elements.q.value.toLowerCase().split(/\s+/).map((word) => (whole.test(word) ? ` ${word} ` : word));
  const rows = all("#incidents tbody tr");
  for (const row of rows) {
    const text = row.dataset.words + row.textContent.toLowerCase();
    row.hidden = row.dataset.severity < form.elements.severity.value || !words.every((word) => text.includes(word));
  }
  document.getElementById("no-match").hidden = rows.some((row) => !row.hidden);
});

addEventListener("submit", (event) => event.target.matches("[data-sifts]") && event.preventDefault());
