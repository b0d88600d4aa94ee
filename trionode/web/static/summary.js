// The top of the page: what is wrong, and the cluster's totals.

import { element, few, quiet } from "./dom.js";
import { count, counted, rate, size, sum } from "./format.js";

// For each state of a node that should have answered: how bad it is, and what to say of one node and of several.
const TROUBLES = {
  lost: ["bad", "is lost: it ended without saying goodbye.", "are lost: they ended without saying goodbye."],
  down: ["bad", "is down: calls that need it fail.", "are down: calls that need them fail."],
  suspect: ["warn", "does not answer.", "do not answer."],
};

const namesIn = (picture, state) => picture.nodes.filter((node) => node.state === state).map((node) => node.name);

export function alerts(picture) {
  const found = [];
  for (const [state, [level, one, several]] of Object.entries(TROUBLES)) {
    const names = namesIn(picture, state);
    if (names.length) found.push(element("li", level, element("strong", "", few(names)), ` ${names.length > 1 ? several : one}`));
  }
  if (picture.lost_names) {
    const link = Object.assign(element("a", "", picture.lost_names > 1 ? "List them" : "Show it"), { href: "#only-lost" });
    const names = element("strong", "", counted(picture.lost_names, "name"));
    found.push(element("li", "bad", names, " with no copy on any node that is up. ", link));
  }
  return found;
}

const tile = (title, figure, note) => element("div", "total", quiet(title), element("strong", "", figure), quiet(note));

function nodesNote(picture) {
  const missing = ["lost", "down", "suspect", "slow"]
    .map((state) => [state, namesIn(picture, state).length])
    .filter(([, number]) => number);
  if (!missing.length) return "all answering";
  return element("span", missing[0][0], `and ${missing.map(([state, number]) => `${number} ${state}`).join(", ")}`);
}

export function totals(picture, answering) {
  const store = (title, tier) => {
    const [used, budget] = [0, 1].map((at) => sum(answering, (node) => node[tier][at]));
    return tile(title, size(used), `of ${size(budget)}`);
  };
  const tasks = (field) => count(sum(answering, (node) => node.tasks[field]));
  const saved = sum(answering, (node) => node.saved);
  const copies = `${counted(sum(answering, (node) => node.objects), "copy", "copies")} stored`;
  const lostNames = picture.lost_names && element("span", "lost", `${count(picture.lost_names)} with no copy`);
  return [
    tile("Nodes", count(answering.length), nodesNote(picture)),
    tile("Throughput", rate(sum(answering, (node) => node.sending)), saved ? `${size(saved)} saved by patches` : "between nodes"),
    store("Memory", "memory"),
    store("Disk", "disk"),
    tile("Names", count(picture.name_count), lostNames || copies),
    tile("Tasks running", tasks("running"), `${tasks("waiting")} waiting`),
  ];
}
