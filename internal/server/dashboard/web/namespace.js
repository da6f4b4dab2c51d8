// The page of one app or tenant.

import { Fragment, h } from "preact";
import { chartGrid, charts } from "./chart.js";
import * as format from "./format.js";
import { lettersButton, lettersCard } from "./letters.js";
import { Namespaces } from "./list.js";
import { adviceCard, badge, bar, card, coverage, empty, exposure, failure, hrefOf, invalidationCard, remedy, severity, table, tile, tiles, windows } from "./parts.js";
import { usePoll } from "./session.js";

/** A name that would leave its cell blank is described. @param {string} name */
const key = (name) => (name.trim() ? h("code", { class: "key" }, name) : h("i", { class: "faint" }, name ? format.counted(name.length, "space") : "empty name"));

/** @param {string} id @param {string} title @param {string} heading @param {Frequent[]} all @param {string} none */
const frequentCard = (id, title, heading, all, none) =>
  card(id, title, "Sampled, over the last 15 seconds or so",
    all.length === 0
      ? empty(none)
      : table([[heading, "name"], ["A second", "number"]], all.map((f) => [key(f.name), [format.rate(f.per_second), bar(f.per_second / all[0].per_second)]])));

/** @param {Unmatched[]} all */
const unmatchedCard = (all) =>
  card("unmatched", "Names with no tenant", "Used in the last hour, and counted since the last reload",
    table([["Context", "name"], ["For example", "name"], ["Commands", "number"]], all.map((u) => [key(u.context || "(none)"), key(u.example), format.whole(u.commands)])));

/** @param {Page["rules"]} all */
const rulesCard = (all) =>
  card("rules", "Invalidated keys", "Since start. A key that was not cached is absent, which is usual",
    table([["Rule", "name"], ["Deleted", "number"], ["Absent", "number"]], all.map((r) => [key(r.rule), format.whole(r.deleted), format.whole(r.absent)])));

/** Where its memory goes, beside where its commands go. @param {{login: string, page: Page}} props */
function Breakdown({ login, page }) {
  /** @type {ReturnType<typeof usePoll<Survey>>} */
  const { data, error } = usePoll(`namespaces/${encodeURIComponent(login)}/memory`, 3000);
  const note = data?.done ? `From the backend, at ${format.clock(data.at)}` : `Measuring: ${format.counted(data?.keys ?? 0, "key")} so far`;
  const problem = data?.error ?? error;
  const none = empty(problem ? `Its keys could not be measured: ${problem}` : data?.done ? "It has no keys." : "Taking a paced pass over the backend's keys…");
  return h("div", { class: "pair" },
    card("contexts", "Memory by context", note, !data?.keys ? none : table(
      [["Context", "name"], ["Keys", "number"], ["Share", "number medium"], ["Memory", "number"]],
      data.contexts.map((c) => [key(c.name), format.whole(c.keys), format.percent(c.bytes / data.bytes), [format.bytes(c.bytes), bar(c.bytes / data.bytes)]]))),
    frequentCard("commands", "Commands", "Command", page.commands.map((c) => ({ ...c, name: c.name.replace("|", " ").toUpperCase() })), "It is sending none."),
    card("big-keys", "Big keys", note, !data?.keys ? none : table(
      [["Key", "name"], ["Type", "medium"], ["Expires in", "number medium"], ["Memory", "number"]],
      data.big_keys.map((k) => [
        [key(k.name), k.db > 0 && h("span", { class: "note" }, ` in db ${k.db}`)],
        k.type, k.ttl_ms < 0 ? "never" : format.duration(Math.ceil(k.ttl_ms / 1000)), format.bytes(k.bytes),
      ]))),
    frequentCard("hot-keys", "Hot keys", "Key", page.hot_keys, "No key stands out."));
}

/** @param {{app: string}} props */
function Sources({ app }) {
  /** @type {ReturnType<typeof usePoll<Overview>>} */
  const { data } = usePoll("overview", 5000);
  const sources = data?.invalidation.filter((s) => s.app === app) ?? [];
  return sources.length > 0 && invalidationCard(sources);
}

/** @param {Stampedes} stampedes */
const lastStampede = ({ count, last }) => (last ? `${format.counted(count, "stampede")}; last at ${format.clock(last.began).slice(0, 5)}` : "no stampede has ended");

/** @param {{login: string}} props */
export function NamespacePage({ login }) {
  /** @type {ReturnType<typeof usePoll<Page>>} */
  const { data, error } = usePoll(`namespaces/${encodeURIComponent(login)}`, 1000);
  /** @type {ReturnType<typeof usePoll<Advised>>} */
  const advised = usePoll("advice", 5000);
  /** @type {ReturnType<typeof usePoll<DeadLetterList>>} */
  const dead = usePoll("dead-letters", 5000);
  const row = data?.namespace;
  const crumbs = h("nav", { class: "crumbs", "aria-label": "Breadcrumbs" },
    h("a", { href: "#/" }, "Overview"), row?.tenant && h("a", { href: hrefOf(row.app) }, row.app));
  if (!data || !row) return h(Fragment, null, crumbs, failure(error, false) || empty("Asking the gateways…"));

  const advice = advised.data?.advice.filter((a) => a.login === login || a.login === row.app || (!row.tenant && a.login.startsWith(`${login}.`))) ?? [];
  const limit = row.memory_limit_bytes > 0 && row.memory_bytes !== null ? `${format.percent(row.memory_bytes / row.memory_limit_bytes)} of ${format.bytes(row.memory_limit_bytes)}` : undefined;
  const letters = dead.data?.apps.filter((l) => l.app === login) ?? [];
  const kind = row.tenant ? "Tenant" : row.tenanted ? "App, with its tenants," : "App";
  return h(Fragment, null,
    crumbs,
    failure(error, true),
    h("div", { class: "title" },
      h("h1", null, login),
      h("span", { class: "note" }, `${kind} on backend ${row.backend} · ${format.keys(row.keys)}${row.eviction && ` · ${row.eviction}`}`),
      data.state && h("span", { id: "tenant-settings", class: "note" }, `${data.plan ? `Plan ${data.plan}` : "No plan"} · ${data.state}`),
      lettersButton(letters),
      coverage(data.scope)),
    data.state && data.state !== "active" && h("p", { id: "tenant-shut", class: "banner plain" }, `This tenant is ${data.state}: it cannot log in, and its app cannot reach its keys.`),
    exposure(row.backend, data.exposure),
    !data.seen && h("p", { class: "banner plain" }, row.keys === null ? "The gateways have no figures for this tenant." : "This tenant has no keys, and has sent nothing lately."),
    row.troubles.length > 0 && h("ul", { id: "troubles", class: "troubles" }, row.troubles.map((t) =>
      h("li", { key: t.reason, class: `card finding ${severity(t)}` }, h("h2", { class: "lead" }, t.text, badge(severity(t), severity(t))), remedy(t)))),
    advice.length > 0 && adviceCard(advice),
    h("dl", { class: "card tiles eight" },
      tiles(row, limit),
      tile("Invalidation lag", format.duration(row.invalidation_lag_seconds), `p99 ${format.duration(row.invalidation_lag_p99_seconds)}; ${format.counted(row.totals.invalidations, "event")}`),
      tile("Stampede recovery", format.recovery(row.stampedes), lastStampede(row.stampedes))),
    windows(),
    chartGrid(Object.values(charts), data.history),
    row.tenanted && !row.tenant && h(Namespaces, { title: "Tenants", app: login }),
    data.failures.length > 0 && frequentCard("failures", "Failures", "Error", data.failures, ""),
    data.refusals.length > 0 && frequentCard("refusals", "Refusals", "Error", data.refusals, ""),
    data.rules.length > 0 && rulesCard(data.rules),
    data.unmatched.length > 0 && unmatchedCard(data.unmatched),
    h(Breakdown, { login, page: data }),
    lettersCard(letters),
    h(Sources, { app: row.app }));
}
