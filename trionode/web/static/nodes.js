// The table of nodes.

import { element, gauge, label, table, unlessZero } from "./dom.js";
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
