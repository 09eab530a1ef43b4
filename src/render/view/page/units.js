// Numbers as the text report writes them: three digits and a unit.

/** @param {number} value */
const threeDigits = (value) => value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);

/** @param {number} ns */
export function duration(ns) {
  if (ns < 0.5) return "0";
  if (ns < 999.5) return `${ns.toFixed(0)} ns`;
  if (ns < 999.5e3) return `${threeDigits(ns / 1e3)} us`;
  if (ns < 999.5e6) return `${threeDigits(ns / 1e6)} ms`;
  return ns < 9999.5e9 ? `${threeDigits(ns / 1e9)} s` : `${threeDigits(ns / 3600e9)} h`;
}

/** Seconds, with enough decimals to tell apart times that differ by `step`. @param {number} ns @param {number} step */
export const moment = (ns, step) => (ns / 1e9).toFixed(clamp(Math.ceil(9 - Math.log10(step) - 1e-6), 0, 9));

/** In powers of 1000. @param {number} value @param {string} unit */
export function scaled(value, unit) {
  const power = clamp(Math.floor(Math.log10(value / 0.9995) / 3), 0, 6);
  const digits = power === 0 && Number.isInteger(value) ? String(value) : threeDigits(value / 1000 ** power);
  return `${digits} ${["", "k", "M", "G", "T", "P", "E"][power]}${unit}`;
}

/** @param {number} bytes */
export const size = (bytes) => scaled(Math.round(bytes), "B");

/** @param {number} power Of two. */
export const binarySize = (power) =>
  `${2 ** (power % 10)} ${["", ..."KMGTPE"][Math.floor(power / 10)]}${power < 10 ? "" : "i"}B`;

const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} number */
export const count = (number) => GROUPED.format(number);

/** A value of the program's own, which may be of any size. @param {number} value */
export function plain(value) {
  if (Number.isSafeInteger(value) || (Math.abs(value) >= 1e3 && Math.abs(value) < 1e15)) return count(value);
  const rounded = Number(value.toPrecision(4));
  return Math.abs(value) < 1e-3 || Math.abs(value) >= 1e6 ? rounded.toExponential() : String(rounded);
}

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

/** Never rounds a part to none, or to all. @param {number} share */
export function percent(share) {
  if (share <= 0) return "0%";
  if (share < 0.01) return "<1%";
  return share < 0.99999 ? `${Math.min(99, 100 * share).toFixed(0)}%` : "100%";
}

/** @param {number} value @param {number} least @param {number} most */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
