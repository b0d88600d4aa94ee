// A card for each node, which says what uses its memory.

import { element, empty, few, joined, label, quiet, stripe } from "./dom.js";
import { counted, duration, size, sum } from "./format.js";

const USES = { kept: "kept", cached: "cached", spare: "for patches", pinned: "pinned", other: "in transit" };
const FRESH_S = 5;

const item = (bytes, title, detail, className = "") =>
  element("li", className, element("span", "number", size(bytes)), element("div", "", title, element("div", "detail", detail)));

function pin({ reader, size: bytes, in_memory: inMemory }) {
  const title = `Removed, but pinned ${inMemory ? "in memory" : "on disk"}`;
  return item(bytes, title, ["Held by views in ", label(reader)], "pin");
}

function heldBy(copy) {
  const reasons = [
    copy.names.length && (copy.names.length > 1 ? `${copy.names.length} names` : "its name"),
    copy.refs.length && ["refs of ", few(copy.refs)],
    copy.holds.length && ["refs on ", few(copy.holds)],
    copy.views.length && ["views in ", few(copy.views)],
    copy.spare && "its use as a base for patches, which can be evicted",
  ].filter(Boolean);
  return ["Held by ", reasons.length ? joined(reasons, "; ") : "nothing"];
}

function largeCopy(copy) {
  const where = [copy.in_memory && "in memory", copy.on_disk && "on disk"].filter(Boolean).join(" and ");
  const title = copy.names.length ? label(copy.names[0]) : quiet(label(copy.id));
  return item(copy.size, title, [`${copy.kept ? "Kept" : "Cached"} ${where}. `, heldBy(copy)]);
}

function card({ node, budget, objects, memory, largest: copies }) {
  const uses = Object.keys(USES).filter((use) => memory[use]);
  const used = sum(uses, (use) => memory[use]);
  const others = objects - copies.filter((copy) => !copy.spare).length;
  return element(
    "article",
    "store",
    element("h3", "", label(node), element("small", "", `${size(used)} of ${size(budget)}`)),
    element("div", "bar", uses.map((use) => stripe(memory[use] / budget, use))),
    element("div", "sources", uses.map((use) => element("span", `key ${use}`, `${size(memory[use])} ${USES[use]}`))),
    element("ul", "", memory.pins.map(pin), copies.map(largeCopy)),
    others > 0 && empty(`and ${counted(others, "other copy", "other copies")}`),
    !used && !copies.length && !memory.pins.length && empty("Its store is empty."),
  );
}

// A node that has stopped answering since the survey is left out.
export function stores(picture, answering) {
  if (!picture.stores) return empty("Loading…");
  const current = answering.map(({ name }) => picture.stores.find(({ node }) => node === name)).filter(Boolean);
  return current.map(card);
}

export const storesAge = ({ stores_age_s: age }) => age > FRESH_S && `as of ${duration(age)} ago`;
