// Form fields from a JSON Schema. Values are kept as JSON text, so that a long number loses no digit.
//
// A field is { node, read() }. `read` gives JSON text, or undefined for a field that is left empty.
// Whatever has no plainer control is written as JSON.

import { parse } from "./api.js";
import { element } from "./dom.js";

const DEEPEST = 3;
const NUMBER = "\\s*-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+\\-]?\\d+)?\\s*";
const INTEGER = "\\s*-?(0|[1-9]\\d*)\\s*";

let fields = 0;

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function schemaForm(schema) {
  const root = isObject(schema) ? schema : {};
  const form = members(resolve(root, root), root, 0, true);
  return { node: form.node, read: () => form.read() ?? "{}", isEmpty: !form.node.children.length };
}

export function jsonForm(text) {
  const input = jsonInput({ rows: 10, required: true });
  input.node.value = JSON.stringify(parse(text), null, 2);
  return { node: element("label", { class: "field" }, "Arguments, as JSON", input.node), read: input.read };
}

// Follows references inside the schema, and drops "or null".
function resolve(schema, root, hops = 0) {
  if (!isObject(schema) || hops > 8) return {};
  const { $ref, anyOf, oneOf, allOf, ...own } = schema;
  if (typeof $ref === "string" && $ref.startsWith("#")) {
    const steps = $ref.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    return { ...resolve(steps.reduce((place, step) => place?.[step], root), root, hops + 1), ...own };
  }
  const options = [anyOf ?? oneOf ?? allOf ?? []].flat().filter((option) => option?.type !== "null");
  if (options.length && options.every((option) => option?.const !== undefined)) return { ...own, choices: options };
  if (options.length === 1) return { ...resolve(options[0], root, hops + 1), ...own };
  const types = [own.type].flat().filter((type) => type !== "null");
  const values = Array.isArray(own.enum) ? own.enum : own.const !== undefined ? [own.const] : null;
  const choices = values?.map((value, i) => ({ const: value, title: own.enumNames?.[i] }));
  return { ...own, type: types.length === 1 ? types[0] : undefined, choices };
}

function members(schema, root, depth, isNeeded) {
  const required = [schema.required].flat();
  const parts = Object.entries(isObject(schema.properties) ? schema.properties : {}).map(([name, property]) => [
    name,
    field(name, resolve(property, root), root, depth, isNeeded && required.includes(name)),
  ]);
  return {
    node: element("div", { class: "stack" }, ...parts.map(([, { node }]) => node)),
    read() {
      const given = parts.map(([name, part]) => [name, part.read()]).filter(([, text]) => text !== undefined);
      if (!given.length && !isNeeded) return undefined;
      return `{${given.map(([name, text]) => `${JSON.stringify(name)}:${text}`).join(",")}}`;
    },
  };
}

function field(name, schema, root, depth, required) {
  const id = `field-${++fields}`;
  const title = [element("span", { class: "mono" }, name), required && element("span", { class: "quiet" }, " required")];
  const help = (hint) => {
    const fallback = schema.default != null && `Default: ${textOf(schema.default)}`;
    const text = [schema.description ?? (schema.title?.toLowerCase?.() !== name.replaceAll("_", " ") && schema.title), hint, fallback];
    return element("p", { id: `${id}-help`, class: "quiet prose" }, text.filter(Boolean).map(textOf).join(" · "));
  };
  if (schema.type === "object" && isObject(schema.properties) && depth < DEEPEST) {
    const { node, read } = members(schema, root, depth + 1, required);
    return { node: element("fieldset", { class: "stack" }, element("legend", {}, ...title), help(), node), read };
  }
  const { node, read, hint } = control(schema, resolve(schema.items, root), { id, required, "aria-describedby": `${id}-help` });
  return { node: element("div", { class: "field" }, element("label", { for: id }, ...title), node, help(hint)), read };
}

function control(schema, items, attributes) {
  const choices = schema.choices ?? (schema.type === "boolean" ? [{ const: true }, { const: false }] : null);
  if (Array.isArray(choices)) {
    const options = choices.map((one) => element("option", { value: JSON.stringify(one.const) }, textOf(one.title ?? one.const)));
    const node = element("select", attributes, element("option", { value: "" }, "–"), ...options);
    if (attributes.required && schema.default !== undefined) node.value = JSON.stringify(schema.default);
    return { node, read: () => node.value || undefined };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const [pattern, hint] = schema.type === "integer" ? [INTEGER, "A whole number"] : [NUMBER, "A number"];
    const node = element("input", { ...attributes, pattern, title: hint, autocomplete: "off" });
    return { node, hint, read: () => (node.validity.valid && node.value.trim()) || undefined };
  }
  if (schema.type === "string") {
    const node = element("textarea", { ...attributes, rows: 1, spellcheck: "false", onkeydown: submitAtEnter });
    return { node, read: () => (node.value ? JSON.stringify(node.value) : undefined) };
  }
  if (schema.type === "array" && (items.type === "string" || items.choices?.every?.((one) => typeof one.const === "string"))) {
    const node = element("textarea", { ...attributes, rows: 2, spellcheck: "false" });
    const among = items.choices ? `, from ${items.choices.map((one) => one.const).join(", ")}` : "";
    const lines = () => node.value.split("\n").filter(Boolean);
    return { node, hint: `One on each line${among}`, read: () => (lines().length ? JSON.stringify(lines()) : undefined) };
  }
  return { ...jsonInput({ ...attributes, rows: 2 }), hint: `JSON${typeof schema.type === "string" ? `: an ${schema.type}` : ""}` };
}

function jsonInput(attributes) {
  const node = element("textarea", { ...attributes, class: "mono", spellcheck: "false" });
  node.oninput = () => {
    try {
      if (node.value.trim()) JSON.parse(node.value);
      node.setCustomValidity("");
    } catch (error) {
      node.setCustomValidity(`This is not JSON: ${error.message}`);
    }
  };
  return { node, read: () => (node.validity.valid && node.value.trim()) || undefined };
}

// Shift and Enter still begin a new line.
function submitAtEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
