// The only ways in which the page writes to itself. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

// An attribute or a child that is false, null or undefined is left out. `on…` attributes take functions.
export const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const isThere = (value) => value !== false && value != null;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (isThere(value)) node.setAttribute(name, value);
  }
  node.append(...children.filter(isThere));
  return node;
}

// Leaves equal text alone, so that a selection survives the next poll.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Builds a node's children only when the data that they show has changed.
export function render(node, data, build) {
  const shown = JSON.stringify(data);
  if (node.shown === shown) return;
  node.shown = shown;
  node.replaceChildren(...[build(data)].flat().filter(isThere));
}

// Makes these the children. Those that stay are not moved, since that would take the focus from them.
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  const focused = document.activeElement;
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

// Keeps one row for each item, by its key. A row is { node, show(item) }.
export class Rows extends Map {
  constructor(parent, keyOf, make) {
    super();
    Object.assign(this, { parent, keyOf, make });
  }

  show(items) {
    const rows = items.map((item) => [this.keyOf(item), this.get(this.keyOf(item)) ?? this.make(item)]);
    this.clear();
    for (const [i, [key, row]] of rows.entries()) this.set(key, row).get(key).show(items[i]);
    arrange(this.parent, rows.map(([, row]) => row.node));
  }
}

export const pill = (tone, text) => element("span", { class: "pill", "data-tone": tone }, text);

export const button = (text, onclick, attributes = {}) =>
  element("button", { type: "button", onclick, ...attributes }, text);

// A cell of a row. Its label is read out, and shown where the table has no header.
export const cell = (label, content, kind = "") =>
  element("span", { class: `cell ${kind}` }, element("span", { class: "spoken" }, `${label} `), content);

export const preformatted = (text) => element("pre", { class: "block", tabindex: 0 }, text);

export const facts = (pairs) =>
  element(
    "dl",
    { class: "facts" },
    ...pairs
      .filter(([, value]) => isThere(value))
      .map(([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value))),
  );

export function copyable(text, what) {
  const shown = element("pre", {}, text);
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
      write(target, "Copied");
    } catch {
      // Browsers keep the clipboard from pages on plain HTTP.
      getSelection().selectAllChildren(shown);
      write(target, "Selected");
    }
    setTimeout(() => write(target, "Copy"), 2000);
  }
  return element("div", { class: "snippet" }, shown, button("Copy", copy, { title: `Copy ${what}` }));
}

// Runs `work` once typing pauses.
export function whenTyped(input, work) {
  let timer;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(work, 150);
  });
}
