// Each node's counts of tasks, the tasks that have run longest, and the latest failures.

import { element, empty, label, quiet, stripe, table, unlessZero } from "./dom.js";
import { count, duration } from "./format.js";

function busyWorkers({ busy_workers: busy, tasks: { workers } }) {
  if (!workers) return quiet("no workers");
  return element("div", "gauge", `${busy}`, quiet(` of ${workers}`), element("div", "bar", stripe(busy / workers)));
}

export function tasks(answering) {
  const involved = answering.filter((node) => Object.values(node.tasks).some(Boolean));
  if (!involved.length) return empty("No node has workers. Start one with --workers to run tasks.");
  const counter = (heading) => [heading, "number", (node) => unlessZero(node.tasks[heading.toLowerCase()], count)];
  const columns = [
    ["Node", "name", (node) => label(node.name)],
    ["Workers busy", "wide", busyWorkers],
    ...["Actors", "Running", "Waiting", "Pending", "Done", "Failed", "Cancelled"].map(counter),
  ];
  return table(columns, involved);
}

const seconds = (number) => `${number.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 })} s`;

const ID = ["ID", "id", (task) => element("code", "", task.id)];
const NODE = ["Node", "place", (task) => (task.node === null ? quiet("not sent to a node") : label(task.node))];

export function longestRunning({ longest }) {
  if (!longest.length) return null;
  const columns = [
    ["Task", "name", (task) => label(task.name)],
    ID,
    NODE,
    ["PID", "number brief", (task) => `${task.pid}`],
    ["Running for", "number brief", (task) => seconds(task.seconds)],
  ];
  const hint = element("small", "", element("code", "", "trionode tasks --stack ID"), " shows where one is");
  return [element("h2", "", "Running longest ", hint), table(columns, longest)];
}

export function latestFailures({ failures }) {
  if (!failures.length) return null;
  const columns = [
    ["Task", "name", (task) => [label(task.name), element("div", "detail bad", label(task.error))]],
    ID,
    NODE,
    ["Ran for", "number brief", (task) => unlessZero(task.seconds, seconds)],
    ["Failed", "number brief", (task) => `${duration(task.age_s)} ago`],
  ];
  return [element("h2", "", "Latest failures"), table(columns, failures)];
}
