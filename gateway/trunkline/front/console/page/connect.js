// The snippet for each client.

import { byId, copyable, element, render, write } from "./dom.js";

let known;
let chosen = 0;

export function showSnippets(latest) {
  known = latest;
  byId("connect").hidden = !known.url;
  if (!known.url) return;
  write(byId("url"), known.url);
  render(byId("clients"), known.snippets.map(({ client }) => client), (clients) =>
    clients.map((client, i) => {
      const radio = { type: "radio", name: "client", class: "spoken", checked: i === chosen && "", onchange: () => choose(i) };
      return element("label", {}, element("input", radio), client);
    }),
  );
  choose(chosen);
}

function choose(i) {
  chosen = i;
  const step = (text, snippet, what) => element("div", { class: "part" }, element("p", { class: "quiet" }, text), copyable(snippet, what));
  const key = known.needsKey ? ", with your key for YOUR_KEY" : "";
  render(byId("snippets"), known.snippets[i], ({ command, windowsCommand, file, entry }) => [
    step(`Run this on your machine${key}:`, navigator.userAgent.includes("Windows") ? windowsCommand : command, "the command"),
    Boolean(entry) && step(`Or add this to ${file}:`, entry, "the entry"),
  ]);
}
