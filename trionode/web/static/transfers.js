// The objects on their way between nodes.

import { element, empty, joined, label, quiet, stripe } from "./dom.js";
import { count, counted, duration, rate, share, size } from "./format.js";

const GOLDEN_ANGLE = 137.5; // Hues this far apart stay distinct, however many there are.

// A source of null stands for the bytes that no node sent: made from patches, or there from an earlier try.
function colourOf(source, members) {
  const place = members.findIndex((node) => node.name === source);
  return place < 0 ? "var(--spare)" : `hsl(${(212 + GOLDEN_ANGLE * place) % 360} 62% ${place % 2 ? 60 : 46}%)`;
}

function row({ receiver, stripes, done, whole, pace, details }) {
  return element(
    "div",
    "leg",
    element("span", "receiver", quiet("to "), label(receiver)),
    element("div", "bar", stripes),
    element("span", "number", `${Math.floor((100 * done) / Math.max(whole, 1))}%`),
    element("span", "pace", pace),
    element("span", "sources", details),
  );
}

function paceOf({ stalled, patched, done, rate: speed }, whole) {
  if (stalled) return element("strong", "warn", "stalled");
  if (!speed || done >= whole) return null;
  // How fast an object grows from patches is not the rate of any link.
  return [patched ? "patching" : rate(speed), quiet(` · ${duration((whole - done) / speed)} left`)];
}

// One node's progress with one object. The bar has a stripe for each source.
function leg(transfer, whole, members) {
  const { receiver, holder, shares, patched, stalled, done } = transfer;
  const coloured = (made, source) => {
    made.style.setProperty("--colour", colourOf(source, members));
    return made;
  };
  const key = ([source, bytes]) => {
    const name = source === null ? quiet(patched ? "patch" : "earlier") : label(source);
    return coloured(element("span", "key", name, ` ${share(bytes, done)}`), source);
  };
  // The stripes go by name, so that they keep their places as the shares change.
  const byName = [...shares].sort(([one], [other]) => (one ?? "").localeCompare(other ?? ""));
  const stripes = byName.map(([source, bytes]) => coloured(stripe(bytes / whole), source));
  let details = [quiet("from"), shares.map(key)];
  if (stalled) details = quiet(holder === null ? "no holder answers" : [label(holder), " sends nothing"]);
  else if (!done) details = quiet("asked ", label(holder));
  return row({ receiver, stripes, done, whole, pace: paceOf(transfer, whole), details });
}

const transfer = (title, whole, rows) => element("div", "transfer", element("h3", "", title, " ", element("small", "", size(whole))), rows);

// A push as its sender sees it, since its target does not report it.
function push({ id, name, objects, sender, target, done, size: whole, stalled, error }) {
  const level = error ? "bad" : stalled ? "warn" : "";
  const pace = level && element("strong", level, error ? "failed" : "stalled");
  const details = quiet("pushed by ", label(sender), error && [": ", label(error)]);
  const title = [label(name ?? id), objects > 1 && ` and ${count(objects - 1)} more`];
  const stripes = stripe(done / Math.max(whole, 1), level);
  return transfer(title, whole, row({ receiver: target, stripes, done, whole, pace, details }));
}

export function transfers(picture) {
  const parts = picture.pushes.map(push);
  if (picture.other_pushes) parts.push(empty(`${counted(picture.other_pushes, "more push", "more pushes")} failed, or had no answer.`));
  for (const [node, number] of picture.unsent) {
    parts.push(element("p", "empty warn", `${counted(number, "object")} on the way to `, label(node), ", which does not answer."));
  }
  for (const { id, name, size: whole, legs } of picture.transfers) {
    parts.push(transfer(label(name ?? id), whole, legs.map((one) => leg(one, whole, picture.nodes))));
  }
  if (picture.other_arrivals.length) {
    const counts = picture.other_arrivals.map(([node, number]) => [`${count(number)} at `, label(node)]);
    parts.push(empty(`${picture.transfers.length ? "Other objects" : "Objects"} yet to arrive: `, joined(counts, ", ")));
  }
  return parts.length ? parts : empty("None under way.");
}
