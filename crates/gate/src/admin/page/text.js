// Figures as people read them, and the one way that anything gets onto the page: as text.

export const byId = (id) => document.getElementById(id);

/** `name` may end in classes, as in "td.figure". Children are nodes or text, never markup. */
export function tag(name, ...children) {
  const [element, ...classes] = name.split(".");
  const node = document.createElement(element);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** Leaves what has not changed alone, so that a selection lasts and nothing is read out twice. */
export function fill(parent, ...children) {
  const fresh = [...tag("div", ...children).childNodes];
  fresh.forEach((node, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.firstChild && old.cloneNode().isEqualNode(node.cloneNode())) fill(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

export const chip = (tone, text) => tag(`span.chip.${tone}`, text);

/** Browsers may forbid storage, and the page works without it. */
export function stored(area, key, value) {
  try {
    if (value !== undefined) window[area].setItem(`wattgate-${key}`, value);
    return window[area].getItem(`wattgate-${key}`);
  } catch {
    return value ?? null;
  }
}

const known = (format) => (value) => (value == null ? "–" : format(value));
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const EXACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const count = known((value) => WHOLE.format(value));
export const number = known((value) => (Math.abs(value) >= 999.5 ? WHOLE : SHORT).format(value));

function scaled(value, unit) {
  const [scale, prefix] = [[1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([s]) => Math.abs(value) >= s) ?? [1, ""];
  return `${(prefix ? EXACT : SHORT).format(value / scale)} ${prefix}${unit}`;
}

export const power = known((watts) => scaled(watts, "W"));
export const joules = known((value) => scaled(value, "J"));
export const energy = known((value) => scaled(value / 3600, "Wh"));
export const percent = known((share) => (share > 0 && share < 1e-4 ? "<0.01%" : `${number(Math.round(share * 1e4) / 100)}%`));
export const limit = (sequences) => (sequences >= 2 ** 32 - 1 ? "none" : count(sequences));
export const words = (name) => String(name).replaceAll("_", " ");

export const duration = known((seconds) => {
  if (seconds > 0 && seconds < 1e-4) return "<0.1 ms";
  if (seconds > 0 && seconds < 0.9995) return `${number(seconds * 1e3)} ms`;
  if (seconds < 59.95) return `${number(seconds)} s`;
  const [large, largeUnit, small, smallUnit] = [[86400, "d", 3600, "h"], [3600, "h", 60, "min"], [0, "min", 1, "s"]]
    .find(([least]) => seconds >= least - 0.5);
  const [rounded, whole] = [Math.round(seconds / small) * small, large || 60];
  const rest = (rounded % whole) / small;
  return `${Math.floor(rounded / whole)} ${largeUnit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
});

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
export const clock = (ms) => CLOCK.format(ms);

/** The time of day here, with the date if that is not today. */
export function moment(ms) {
  return DAY.format(ms) === DAY.format(Date.now()) ? clock(ms) : `${DAY.format(ms)} ${clock(ms)}`;
}

/** Tokens and latencies are measured as they pass, but in the demo they come from a simulated server. */
export const workSource = (now) => (now.sensor === "simulated" ? "simulated" : "measured");

export function budgetName({ scope, watts, window_s }) {
  return `${scope ? `${scope} ` : ""}${power(watts)} over ${duration(window_s)}`;
}
