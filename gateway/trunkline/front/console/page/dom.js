// The only ways in which the page writes to itself. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Leaves equal text alone, so that a selection survives the next poll.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
