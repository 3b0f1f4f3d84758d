// Keeps the analyst's place in the queue, across an incident's page and an answer to it.
"use strict";

const queueOrder = () => recall("order").split(" ");
const queueAddress = () => `/${recall("queue")}`;

// An answered incident sinks or leaves, so the way back leads to the one after it.
function keepPlace({ answered }) {
  const index = queueOrder().indexOf(location.pathname);
  remember("place", index < 0 ? "" : queueOrder().slice(index + answered).join(" "));
}

if (document.getElementById("queue")) {
  const links = () => all("#queue .row-link");
  const byPath = new Map(links().map((link) => [link.pathname, link]));
  byPath.get(recall("place").split(" ").find((path) => byPath.has(path)))?.focus();
  remember("place", "");
  const keepOrder = () => remember("order", links().map((link) => link.pathname).join(" "));
  for (const type of ["click", "auxclick"]) document.getElementById("queue").addEventListener(type, keepOrder);
}

if (document.getElementById("incident")) {
  const index = queueOrder().indexOf(location.pathname);
  document.querySelector("[data-key=u]").href = queueAddress();
  for (const link of index < 0 ? [] : all("[data-step]")) {
    link.href = queueOrder()[index + Number(link.dataset.step)] ?? queueAddress();
    link.hidden = false;
  }
  keepPlace({ answered: false });
  addEventListener("answered", () => keepPlace({ answered: true }));
}
