// Makes elements. Whatever the node says goes into the page as text, never as markup.

import { size } from "./format.js";

// Control, direction and invisible characters, and every space but the plain one.
const UNPRINTABLE = /((?! )[\p{C}\p{Z}])/u;
const SHORT_ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

export const $ = (id) => document.getElementById(id);

// Children may be nested in arrays. Those that are null, false or "" are left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

export const quiet = (...children) => element("span", "quiet", ...children);
export const empty = (...children) => element("p", "empty", ...children);
export const unlessZero = (number, format) => (number ? format(number) : element("span", "quiet zero", "–"));
export const joined = (items, separator) => items.flatMap((item, at) => (at ? [separator, item] : [item]));

// As the terminal commands spell it.
function escaped(character) {
  const code = character.codePointAt(0);
  const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return SHORT_ESCAPES[character] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

// Text that a user chose. It is never cut: it wraps, after a slash or a dot if it can.
export function label(text) {
  const breakable = (run) => joined(run.split(/(?<=[/.])/), null).map((part) => part ?? element("wbr"));
  const parts = text.split(UNPRINTABLE).map((run, at) => (at % 2 ? element("code", "escape", escaped(run)) : breakable(run)));
  return Object.assign(element("bdi", "", parts), { dir: "ltr" });
}

// The first few of some items, with commas.
export function few(items, render = label, most = 4) {
  const more = items.length > most && ` and ${items.length - most} more`;
  return [joined(items.slice(0, most).map((item) => render(item)), ", "), more];
}

export function stripe(fraction, className = "") {
  const made = element("div", className);
  made.style.width = `${Math.min(100, 100 * fraction).toFixed(2)}%`;
  return made;
}

export function gauge([used, budget], className) {
  const fraction = budget ? used / budget : 0;
  const filled = stripe(fraction, fraction > 0.9 ? "full" : className);
  return element("div", "gauge", size(used), quiet(` of ${size(budget)}`), element("div", "bar", filled));
}

// A column is [heading, class, function from a row to its cell's contents].
// On a narrow screen each row is a card, and its cells show their own headings.
export function table(columns, rows) {
  const cell = ([heading, className, of], row) => {
    const made = element("td", className, of(row));
    made.dataset.heading = heading;
    return made;
  };
  const head = element("tr", "", columns.map(([heading, className]) => element("th", className, heading)));
  const body = rows.map((row) => element("tr", "", columns.map((column) => cell(column, row))));
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}

// Leaves alone what has not changed, so that its text stays selected.
function update(parent, children) {
  const old = [...parent.childNodes];
  if (old.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((child, at) => {
    if (child.isEqualNode(old[at])) return;
    if (child.cloneNode().isEqualNode(old[at].cloneNode())) update(old[at], [...child.childNodes]);
    else old[at].replaceWith(child);
  });
}

export function show(id, ...children) {
  update($(id), [...element("div", "", children).childNodes]);
}
