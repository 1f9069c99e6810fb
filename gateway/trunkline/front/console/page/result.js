// A tool's result: text, images, sound and structured data, each shown as such. Nothing in it is fetched.

import { parse } from "./api.js";
import { element, facts, pill, preformatted } from "./dom.js";
import { count, duration } from "./format.js";

const LONGEST_TEXT = 200000;
const MEDIA = /^(image|audio)\/[\w.+-]+$/;

const pretty = (value) => JSON.stringify(value, null, 2);
const part = (title, node) => element("div", { class: "part" }, element("h3", {}, title), node);

export function resultView({ result, failure, error, cacheHit }, seconds) {
  const problem = failure?.message ?? error;
  const [tone, word] = problem !== undefined ? ["bad", "Failed"] : result.isError ? ["bad", "Error"] : ["good", "OK"];
  const took = element("p", { class: "quiet" }, duration(seconds) + (cacheHit ? ", from the cache" : ""));
  const heading = element("div", { class: "heading" }, element("h2", {}, "Result"), took, pill(tone, word));
  if (problem !== undefined) {
    const visits = [failure?.data?.elicitations ?? []].flat().map((one) => visit(one?.url));
    return [heading, element("p", { class: "problem" }, problem), ...visits];
  }
  const structured = result.structuredContent;
  const blocks = [result.content ?? []].flat().filter((block) => !repeats(block, structured));
  const whole = element("details", { class: "more" }, element("summary", {}, "As it was sent"));
  whole.ontoggle = () => whole.children.length === 1 && whole.append(text(pretty(result)));
  return [
    heading,
    ...blocks.map(blockView),
    structured !== undefined && part("Structured result", text(pretty(structured))),
    !blocks.length && structured === undefined && element("p", { class: "quiet" }, "The result is empty."),
    whole,
  ].filter(Boolean);
}

// A server's address becomes a link only if it is one on the web, and is always shown in full.
export function visit(url) {
  const isWeb = /^https?:\/\//i.test(url);
  return element("p", { class: "mono" }, isWeb ? element("a", { href: url, target: "_blank", rel: "noreferrer" }, url) : String(url));
}

// Servers repeat a structured result as text, for older clients.
function repeats(block, structured) {
  try {
    return structured !== undefined && JSON.stringify(parse(block.text)) === JSON.stringify(structured);
  } catch {
    return false;
  }
}

function text(words) {
  const cut = words.length - LONGEST_TEXT;
  return preformatted(cut > 0 ? `${words.slice(0, LONGEST_TEXT)}\n… and ${count(cut)} more characters` : words);
}

function media(type, data) {
  const src = `data:${type};base64,${data}`;
  if (type.startsWith("image")) return element("img", { class: "picture", src, alt: "An image from the tool" });
  return element("audio", { src, controls: "" });
}

function blockView(block) {
  const { type, mimeType, data, resource, uri, name, description } = block ?? {};
  if (type === "text") return text(String(block.text));
  if (MEDIA.test(mimeType) && data) return media(mimeType, data);
  if (type === "resource_link") return facts([["Resource", uri], ["Name", name], ["Description", description]]);
  if (typeof resource?.text === "string") return part(resource.uri, text(resource.text));
  if (MEDIA.test(resource?.mimeType)) return part(resource.uri, media(resource.mimeType, resource.blob));
  return text(pretty(block));
}
