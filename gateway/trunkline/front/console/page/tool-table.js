// A list of tools, with their descriptions in full.

import { element } from "./dom.js";
import { count, link } from "./format.js";

export function toolTable(tools, found) {
  if (!found) return element("p", { class: "quiet" }, "No tools are listed.");
  const rows = tools.map(({ name, original, description, tokens }) =>
    element(
      "li",
      {},
      element(
        "span",
        { class: "mono" },
        element("a", { href: link("try", { name }) }, name),
        !name.endsWith(original) && element("span", { class: "quiet" }, `named ${original} by its server`),
      ),
      element("span", { class: "quiet prose" }, description.trim().replace(/\n\s*/g, "\n")),
      element("span", { class: "quiet tokens" }, `${count(tokens)} tokens`),
    ),
  );
  const more = found > tools.length && `And ${count(found - tools.length)} more, which a search finds.`;
  return element("div", {}, element("ul", { class: "tools" }, ...rows), more && element("p", { class: "quiet" }, more));
}
