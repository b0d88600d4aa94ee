// The tables with a row for each node.

import { element, empty, gauge, label, quiet, stripe, table, unlessZero } from "./dom.js";
import { count, rate, size } from "./format.js";

export function nodes(picture) {
  const known = (of) => (node) => node.memory && of(node);
  const identity = (node) => [
    label(node.name),
    element("div", "detail", node.name === picture.here && "this node · ", label(node.address)),
  ];
  const columns = [
    ["Node", "name", identity],
    ["State", "", (node) => element("span", `state ${node.state}`, node.state)],
    ["Memory", "wide", known((node) => gauge(node.memory, "memory"))],
    ["Disk", "wide", known((node) => gauge(node.disk, "disk"))],
    ["Copies", "number", known((node) => count(node.objects))],
    ["Queued", "number", known((node) => unlessZero(node.queued, count))],
    ["Sending", "number", known((node) => unlessZero(node.sending, rate))],
    ["Receiving", "number", known((node) => unlessZero(node.receiving, rate))],
    ["Saved", "number", known((node) => unlessZero(node.saved, size))],
  ];
  return table(columns, picture.nodes);
}

function busyWorkers({ running, workers }) {
  if (!workers) return quiet("no workers");
  return element("div", "gauge", `${running}`, quiet(` of ${workers}`), element("div", "bar", stripe(running / workers)));
}

export function tasks(answering) {
  const involved = answering.filter((node) => Object.values(node.tasks).some(Boolean));
  if (!involved.length) return empty("No node has workers. Start one with --workers to run tasks.");
  const counter = (heading) => [heading, "number", (node) => unlessZero(node.tasks[heading.toLowerCase()], count)];
  const columns = [
    ["Node", "name", (node) => label(node.name)],
    ["Workers busy", "wide", (node) => busyWorkers(node.tasks)],
    ...["Waiting", "Pending", "Done", "Failed", "Cancelled"].map(counter),
  ];
  return table(columns, involved);
}
