// The list of names. The node does the filtering, and sends only the first that match.

import { $, element, empty, few, label, quiet, show, table } from "./dom.js";
import { count, counted, duration, size } from "./format.js";

const TYPING_MS = 150;
const REFRESH_MS = 2000;
const SEARCHED_PER_MS = 20; // A search reads every name, so among many it is repeated less often.

let picture = null;
let request = null; // The AbortController of the search under way.
let due = 0;
let typing = null;

function holder(name, info) {
  const state = picture.nodes.find((node) => node.name === name)?.state;
  if (state === "slow" || state === "suspect") return element("span", "warn", label(name), " (no answer)");
  return info.keepers.includes(name) ? label(name) : quiet(label(name), " (cached)");
}

function holders(info) {
  if (!info.holders.length) return element("strong", "bad", "no copy");
  const keepersFirst = [...new Set([...info.keepers, ...info.holders])];
  return few(keepersFirst, (name) => holder(name, info));
}

function nameAndMetadata({ name, metadata }) {
  const pairs = metadata.map(([key, value]) => element("span", "pair", label(key), "=", label(value)));
  return [label(name), pairs.length > 0 && element("div", "detail", pairs)];
}

const COLUMNS = [
  ["Name", "name", nameAndMetadata],
  ["Version", "number", (info) => count(info.version)],
  ["Age", "number", (info) => (info.age_s === null ? quiet("–") : duration(info.age_s))],
  ["Size", "number", (info) => size(info.size)],
  ["Kind", "quiet", (info) => label(info.kind)],
  ["Holders", "holders", holders],
];

function draw({ count: total, names }, isFiltered) {
  const all = isFiltered ? counted(total, "match", "matches") : count(total);
  show("name-count", names.length < total ? `the first ${names.length} of ${all}` : isFiltered && all);
  show("names", names.length ? table(COLUMNS, names) : empty(isFiltered ? "No name matches." : "Nothing has a name yet."));
}

async function search() {
  request?.abort();
  const mine = (request = new AbortController());
  const url = new URL(`names${location.search}`, location.href);
  const isFiltered = Boolean($("filter").value.trim()) || $("only-lost").checked;
  url.searchParams.set("filter", $("filter").value);
  if ($("only-lost").checked) url.searchParams.set("lost", "1");
  const found = await fetch(url, { signal: mine.signal }).then((answer) => answer.json()).catch(() => null);
  if (request !== mine) return;
  request = null;
  due = performance.now() + Math.max(REFRESH_MS, isFiltered ? picture.name_count / SEARCHED_PER_MS : 0);
  if (found) draw(found, isFiltered);
  else show("name-count", "out of date: the node did not answer");
}

// Each picture prompts this, so nothing is asked while the tab is hidden or the node is away.
export function refreshNames(latest) {
  const outline = ({ nodes, lost_names: lost }) => JSON.stringify([lost, nodes.map((node) => [node.name, node.state])]);
  if (picture && outline(picture) !== outline(latest)) due = 0;
  picture = latest;
  if (!request && performance.now() >= due) search();
}

$("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
$("only-lost").addEventListener("change", search);
$("alerts").addEventListener("click", ({ target }) => {
  if (target.hash !== "#only-lost") return;
  $("filter").value = "";
  $("only-lost").checked = true;
  search();
});
