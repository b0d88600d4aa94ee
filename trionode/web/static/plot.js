// The cluster's throughput over time.

import { $ } from "./dom.js";
import { rate } from "./format.js";

const GAP_S = 8; // The node polls only while it is watched. No line is drawn across a longer pause than this.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS($("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A sample is [its age, the rate from memory, the rate from disk]. The oldest is first.
function unbrokenRuns(samples) {
  const runs = [];
  samples.forEach((sample, at) => {
    if (!at || samples[at - 1][0] - sample[0] > GAP_S) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

function area(className, lower, upper) {
  return [
    shape("polygon", { class: className, points: [...upper, ...[...lower].reverse()].join(" ") }),
    shape("polyline", { class: className, points: upper.join(" ") }),
  ];
}

export function plot({ history, history_s: longest }) {
  const span = [longest / 4, longest / 2].find((seconds) => history[0][0] <= seconds) ?? longest;
  const { width, height } = $("plot").getBoundingClientRect();
  const [left, right, top, bottom] = [70, width - 2, 8, height - 20];
  const peak = Math.max(4096, ...history.map(([, memory, disk]) => memory + disk));
  const ceiling = 2 ** Math.ceil(Math.log2(peak));
  const x = (age) => right - ((right - left) * age) / span;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / ceiling;

  const parts = [];
  for (const bytes of [0, 1, 2, 3, 4].map((step) => (ceiling * step) / 4)) {
    parts.push(shape("line", { x1: left, x2: right, y1: y(bytes), y2: y(bytes) }));
    parts.push(shape("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, rate(bytes)));
  }
  for (const [age, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
    parts.push(shape("text", { x: x(age), y: height - 3, "text-anchor": anchor }, age ? `${age} s ago` : "now"));
  }
  for (const run of unbrokenRuns(history)) {
    const line = (of) => run.map(([age, memory, disk]) => `${x(age)},${y(of(memory, disk))}`);
    const fromDisk = line((_, disk) => disk);
    parts.push(...area("memory", fromDisk, line((memory, disk) => memory + disk)));
    if (run.some(([, , disk]) => disk)) parts.push(...area("disk", line(() => 0), fromDisk));
  }
  return parts;
}
