// What is wrong right now, each with its cause: the config, failing, changed and slow servers, and failed calls.

import { byId, element, Rows, write } from "./dom.js";
import { callsOf, duration, isFailing, link, moment, OUTCOMES, plural, sentence } from "./format.js";

const FEW = 5;

let items = [];
let showsAll = false;

const rows = new Rows(byId("attention-list"), ({ key }) => key, () => {
  const mark = element("span", { class: "pill" });
  const [title, cause, time] = [element("a", {}), element("span", { class: "cause" }), element("span", { class: "quiet" })];
  return {
    node: element("li", {}, mark, element("span", { class: "what" }, title, cause), time),
    show(item) {
      mark.dataset.tone = item.tone;
      write(mark, item.word);
      write(title, item.title);
      write(cause, item.cause ?? "");
      write(time, item.time ? moment(item.time) : "");
      if (item.href) title.href = item.href;
    },
  };
});

export function showAttention({ servers, failures, configProblem, auditProblem }) {
  const failing = servers.filter(isFailing);
  const isTold = ({ server, outcome }) => outcome === "failed" && failing.some(({ name }) => name === server);
  const calls = failures.filter((failure) => !isTold(failure)).map(failedCalls);
  const kinds = [
    configProblem ? [{ key: "config", tone: "warn", word: "Config", title: "The last edit is not in effect", ...configProblem }] : [],
    auditProblem ? [{ key: "audit", tone: "bad", word: "Audit trail", title: "Lines are not being written", cause: auditProblem }] : [],
    failing.map(failingServer),
    servers.filter(({ toApprove }) => toApprove).map(changedServer),
    servers.filter((server) => server.slow && !isFailing(server)).map(slowServer),
    calls,
  ];
  // Many of one kind must not hide the first of another.
  const ranked = kinds.flatMap((kind) => kind.map((item, rank) => ({ ...item, rank })));
  const first = new Set(ranked.toSorted((a, b) => a.rank - b.rank).slice(0, FEW));
  items = ranked.map((item) => ({ ...item, isFirst: first.has(item) }));
  draw();
}

function draw() {
  rows.show(items.filter(({ isFirst }) => isFirst || showsAll));
  byId("attention").hidden = !items.length;
  byId("attention-more").hidden = items.length <= FEW;
  write(byId("attention-more"), showsAll ? "Show fewer" : `Show all ${items.length}`);
}

const failingServer = ({ name, error, failedAt }) => ({
  key: `failing ${name}`,
  tone: "bad",
  word: "Failing",
  title: name,
  cause: sentence(error),
  time: failedAt,
  href: link("servers", { name }),
});

const changedServer = ({ name, toApprove }) => ({
  key: `changed ${name}`,
  tone: "warn",
  word: "Changed",
  title: name,
  cause: `${plural(toApprove, "change")} to its tools or instructions to approve. Until then, clients go without.`,
  href: link("servers", { name }),
});

const slowServer = ({ name, slow }) => ({
  key: `slow ${name}`,
  tone: "warn",
  word: "Slow",
  title: name,
  cause: slow.waited
    ? `A call to ${slow.name} has had no answer for ${duration(slow.waited)}.`
    : `Its latest calls took ${duration(slow.median)} at the median.`,
  href: callsOf({ server: name }),
});

const failedCalls = ({ user, server, outcome, count, cause, time }) => ({
  key: JSON.stringify([user, server, outcome]),
  tone: OUTCOMES[outcome][0],
  word: OUTCOMES[outcome][1],
  title: [plural(count, "call"), user && `by ${user}`, server && `to ${server}`].filter(Boolean).join(" "),
  cause,
  time,
  href: callsOf({ user, server, outcome }),
});

byId("attention-more").onclick = () => {
  showsAll = !showsAll;
  draw();
};
