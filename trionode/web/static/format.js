// Numbers as text.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const AGE_UNITS = [["d", 86400], ["h", 3600], ["min", 60]];

export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

export function size(bytes) {
  let unit = 0;
  for (; bytes >= 1023.5 && unit < UNITS.length - 1; unit++) bytes /= 1024;
  return `${unit && bytes < 100 ? Number(bytes.toPrecision(3)) : Math.round(bytes)} ${UNITS[unit]}`;
}

export const rate = (bytes) => `${size(bytes)}/s`;

export function duration(seconds) {
  for (const [unit, length] of AGE_UNITS) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)} ${unit}`;
  }
  return `${Math.ceil(seconds)} s`;
}

// Rounding must not make a source seem to have sent nothing, or everything.
export function share(bytes, done) {
  const percent = (100 * bytes) / done;
  if (percent < 1) return "<1%";
  return `${Math.min(Math.round(percent), bytes < done ? 99 : 100)}%`;
}
