// The snippet for each client.

import { byId, element, write } from "./dom.js";

let catalog;
let chosen = 0;

export function showSnippets(latest) {
  catalog = latest;
  write(byId("url"), catalog.url);
  if (!byId("clients").children.length) {
    for (const [i, { client }] of catalog.snippets.entries()) {
      const radio = element("input", { type: "radio", name: "client", class: "spoken" });
      radio.checked = i === chosen;
      radio.onchange = () => choose(i);
      byId("clients").append(element("label", {}, radio, client));
    }
  }
  choose(chosen);
}

function choose(i) {
  chosen = i;
  const { command, windowsCommand, file, entry } = catalog.snippets[i];
  const key = catalog.needsKey ? ", with the user’s own key for YOUR_KEY" : "";
  write(byId("instruction"), `Run this on the user’s machine${key}:`);
  write(byId("command"), navigator.userAgent.includes("Windows") ? windowsCommand : command);
  write(byId("file"), `Or add this to ${file}:`);
  write(byId("entry"), entry);
  byId("by-hand").hidden = !entry;
}

async function copy({ target }) {
  const snippet = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(snippet.textContent);
    write(target, "Copied");
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    getSelection().selectAllChildren(snippet);
    write(target, "Selected");
  }
  setTimeout(() => write(target, "Copy"), 2000);
}

for (const button of document.querySelectorAll(".snippet button")) button.onclick = copy;
