// The charts: one for each budget, and small ones for the levers and the work.

import { budgetName, byId, chip, clock, count, duration, energy, fill, joules, moment, number, percent, power, tag, words, workSource } from "./text.js";

const FONT = "11px system-ui, sans-serif";
const TIME_STEPS_S = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const BANDS = [["shadow", "--faint"], ["fallback", "--bad"]];
/** A young run fills the chart, and not one corner of it. */
const SHORTEST_SHOWN_S = 30;

const colours = new Map();

/** A canvas cannot resolve `light-dark()`, so an element does. */
function colour(name, alpha = 1) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(tag("i"));
    probe.style.color = `var(${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name).replace(")", `, ${alpha})`);
}

class Chart {
  /** Each line has a `label`, a `colour` and a function `of` a point, and may be `dashed`, `faint` or `filled`. */
  constructor(parent, { lines, format, height, top = (_, high) => 1.1 * high }) {
    Object.assign(this, { lines, format, points: [] });
    [this.caption, this.key, this.holder] = [tag("figcaption"), tag("div.key"), tag("div.chart")];
    this.card = parent.appendChild(tag("figure.card", this.caption, this.holder, this.key));
    Object.assign(this.holder, { tabIndex: 0, role: "group" });
    const axis = { font: FONT, stroke: () => colour("--faint"), grid: { stroke: () => colour("--grid"), width: 1 }, ticks: { show: false }, gap: 4 };
    const series = lines.map((line) => ({
      stroke: () => colour(line.colour, line.faint ? 0.4 : 1),
      fill: line.filled ? () => colour(line.colour, 0.1) : undefined,
      width: line.faint ? 1 : 1.75,
      dash: line.dashed ? [6 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
      paths: line.dashed ? uPlot.paths.stepped({ align: 1 }) : undefined,
      points: { show: false, filter: alone, size: 4, width: 0, fill: () => colour(line.colour) },
    }));
    this.plot = this.holder.plot = new uPlot({
      width: this.holder.clientWidth,
      height,
      padding: [10, 8, 0, 0],
      series: [{}, ...series],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: { key: "time" } },
      scales: { x: { time: false, range: () => this.range ?? [0, 1] }, y: { range: (plot, _, high) => [0, top(plot.data[1], high) || 1] } },
      axes: [
        { ...axis, size: 24, gap: 8, space: (_, __, ___, ____, width) => (width > 400 ? 110 : 62), incrs: TIME_STEPS_S, splits: localSplits, values: timeLabels },
        { ...axis, size: 52, space: 26, values: (_, ticks) => ticks.map(format) },
      ],
      hooks: { drawAxes: [() => this.drawBands()], setCursor: [() => this.showKey()] },
    }, [[], ...lines.map(() => [])], this.holder);
    new ResizeObserver(() => this.plot.setSize({ width: this.holder.clientWidth, height })).observe(this.holder);
    this.holder.addEventListener("keydown", (event) => this.moveCursor(event));
    this.holder.addEventListener("blur", () => this.plot.setCursor({ left: -10, top: -10 }, true, true));
  }

  show({ title, facts, note }, { points, startMs, range }) {
    Object.assign(this, { points, range, note });
    fill(this.caption, tag("h3", title), facts && tag("p.facts", facts.filter(Boolean).map((fact) => tag("span", fact))));
    this.holder.ariaLabel = `${this.caption.firstChild.textContent}: a chart. The arrow keys read its values.`;
    const values = this.lines.map((line) => points.map((point) => (point.isGap ? null : (line.of(point) ?? null))));
    this.plot.setData([points.map((point) => startMs / 1e3 + point.t_s), ...values]);
    this.showKey();
  }

  /** The key doubles as the readout. */
  showKey() {
    if (!this.plot) return;
    const { data, cursor } = this.plot;
    const at = cursor.left >= 0 && data[0][cursor.idx] != null ? cursor.idx : null;
    const entry = (label, name, kind, value) => {
      const mark = tag(`i.${kind}`);
      mark.style.color = colour(name, kind === "faint" ? 0.4 : 1);
      return tag("span", mark, label, value && " ", value && tag("b", value));
    };
    const lines = this.lines.map((line, place) => {
      const values = data[place + 1];
      const kind = line.dashed ? "dashed" : line.faint ? "faint" : "solid";
      const isShown = (line.label || at != null) && values.some((value) => value != null);
      return isShown && entry(line.label, line.colour, kind, at != null && this.format(values[at]));
    });
    const bands = BANDS.map(([flag, name]) => at == null && this.points.some((point) => point[flag]) && entry(flag, name, "band"));
    fill(this.key, lines, tag("span", at == null ? this.note : moment(1e3 * data[0][at])), this.caption.childElementCount > 1 && bands);
  }

  drawBands() {
    const { ctx, bbox, data } = this.plot;
    const x = (place) => Math.round(Math.max(bbox.left, this.plot.valToPos(data[0][place] ?? data[0].at(-1), "x", true)));
    for (const [flag, name] of BANDS) {
      ctx.save();
      ctx.fillStyle = colour(name, 0.14);
      this.points.forEach((point, place) => point[flag] && ctx.fillRect(x(place), bbox.top, x(place + 1) - x(place), bbox.height));
      ctx.restore();
    }
  }

  moveCursor(event) {
    const { data, cursor } = this.plot;
    const last = data[0].length - 1;
    const from = cursor.left >= 0 ? (cursor.idx ?? last) : last + 1;
    const stride = event.shiftKey ? 10 : 1;
    const to = { ArrowLeft: from - stride, ArrowRight: from + stride, Home: 0, End: last }[event.key];
    if (to === undefined || last < 0) return;
    event.preventDefault();
    const left = this.plot.valToPos(data[0][Math.max(0, Math.min(to, last))], "x");
    this.plot.setCursor({ left: Math.max(0, left), top: 1 }, true, true);
  }
}

/** A point between two gaps has no line, so it gets a dot. */
function alone(plot, series) {
  const values = plot.data[series];
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

/** Ticks at round times of the local day. */
function localSplits(_plot, _axis, low, high, step) {
  const offset = -60 * new Date(1e3 * low).getTimezoneOffset();
  const first = Math.ceil((low + offset) / step) * step - offset;
  return Array.from({ length: Math.max(0, Math.floor((high - first) / step) + 1) }, (_, place) => first + place * step);
}

/** One that the edge would cut is left out. */
function timeLabels(plot, ticks, _axis, _space, step) {
  const fits = (tick) => plot.valToPos(tick, "x") < plot.bbox.width / devicePixelRatio - 18;
  return ticks.map((tick) => (fits(tick) ? clock(1e3 * tick).slice(0, step < 60 ? 8 : 5) : ""));
}

const line = (label, key, name = "--accent", more = {}) => ({ label, colour: name, of: (point) => point[key], ...more });
const steers = (now) => now.budgets.length > 0;
/** A limit far above the load would flatten it, and is not what holds it back. */
const nearLimit = (point) => (point.limit <= 2 * (point.in_flight + point.queued) + 16 ? point.limit : null);

/** An idle moment costs any number of joules per token, and would flatten the rest. */
function nearUsual(values, high) {
  const known = values.filter((value) => value != null).sort((a, b) => a - b);
  return Math.min(1.1 * high, 4 * known[known.length >> 1]);
}

const SMALL = [
  {
    title: "Limit and queue", applies: steers, format: number,
    lines: [line("running", "in_flight"), line("queued", "queued", "--second"), line("limit", "limit", "--faint", { dashed: true, of: nearLimit })],
  },
  { title: "Duty", note: () => "share of time to run", applies: steers, format: percent, top: () => 1.05, lines: [line("", "duty")] },
  { title: "Tokens a second", note: (now) => `${count(now.tokens)} in all, ${workSource(now)}`, format: number, lines: [line("", "tokens_per_s")] },
  {
    title: "Joules per token", note: (now) => `whole run ${joules(now.run_joules_per_token)}, ${now.provenance}`, format: joules, top: nearUsual,
    lines: [line("", "joules_per_token")],
  },
  {
    title: "First token, p95", note: (now) => `(${workSource(now)})`, applies: (now) => now.recent_latency, format: duration,
    lines: [line("interactive", "interactive_first_token_p95_s"), line("batch", "batch_first_token_p95_s", "--second")],
  },
];

function budgetChart(budget, place) {
  const ofBudget = (key) => ({ of: (point) => point.budgets[place]?.[key] });
  const lines = !budget ? [line("power", "power_w", "--accent", { filled: true })] : [
    !budget.scope && line("power over 1 s", "power_w", "--accent", { faint: true }),
    line("window's mean, at its highest", "", "--accent", { filled: true, ...ofBudget("mean_w") }),
    line("budget", "", "--bad", { dashed: true, ...ofBudget("watts") }),
  ];
  return new Chart(byId("budgets"), { lines: lines.filter(Boolean), format: power, height: 200 });
}

function budgetCaption(now, budget, place) {
  if (!budget) return { title: "Power", facts: [`${energy(now.energy_j)} in all`, now.provenance] };
  const meter = budget.scope && now.other_meters?.find((it) => it.scope === budget.scope);
  const [cause, own] = [now.budget_causes[place], now.own_budgets?.[place]];
  const granted = place === now.granted_place && chip("plain", "the pool's grant");
  const lowered = own?.watts > budget.watts && chip("warn", `lowered from ${power(own.watts)} by ${words(cause)}`);
  const isBlind = (meter ? meter.power_w : now.power_w) == null;
  const held = isBlind ? chip("warn", "unknown") : budget.holding ? chip("good", "held") : chip("bad", "not held");
  const facts = [
    `mean ${power(isBlind ? null : budget.mean_w)}`,
    `peak ${power(budget.peak_w || null)}`,
    `recently over ${percent(budget.recent_violation_share)} (${percent(now.max_violations)} allowed)`,
    !budget.scope && now.margin_w != null && `guard margin ${power(now.margin_w)}`,
    (meter || now).provenance,
  ];
  return { title: [`${budgetName(budget)} `, held, granted, lowered], facts };
}

let charts = { shape: null, budgets: [], small: [] };

export function showCharts(now, { points, step_s }, startMs, span_s) {
  const budgets = now.budgets.length ? now.budgets : [null];
  const small = SMALL.filter(({ applies }) => !applies || applies(now));
  const shape = JSON.stringify([budgets.map((budget) => budget && (budget.scope ?? "")), small.map(({ title }) => title)]);
  if (shape !== charts.shape) {
    [...charts.budgets, ...charts.small].forEach((chart) => (chart.plot.destroy(), chart.card.remove()));
    charts = { shape, budgets: budgets.map(budgetChart), small: small.map((it) => new Chart(byId("charts"), { ...it, height: 115 })) };
  }
  const from_s = Math.max(0, now.uptime_s - span_s);
  const range = [from_s, Math.max(now.uptime_s, SHORTEST_SHOWN_S)].map((s) => startMs / 1e3 + s);
  // Where the loop did not run there are no points, and no line may bridge that.
  const withGaps = points.filter((point) => point.t_s + step_s > from_s).flatMap((point, place, all) =>
    all[place + 1]?.t_s - point.t_s > 2.5 * step_s ? [point, { t_s: point.t_s + step_s, isGap: true }] : [point]);
  const data = { points: withGaps, startMs, range };
  budgets.forEach((budget, place) => charts.budgets[place].show(budgetCaption(now, budget, place), data));
  small.forEach(({ title, note }, place) => charts.small[place].show({ title, note: note?.(now) }, data));
}

export function recolour() {
  colours.clear();
  [...charts.budgets, ...charts.small].forEach((chart) => (chart.plot.redraw(), chart.showKey()));
}
