// The tables. One that has no rows is hidden with its card, unless it has words for that case.

import { alarmTone, stateChip } from "./glance.js";
import { byId, chip, count, duration, energy, fill, limit, moment, number, percent, power, tag, workSource } from "./text.js";

const MOST_ROWS = 256;
const MOST_DECISIONS = 6;

/** A column is a heading, a function of a row, and the classes of its cells. One with nothing in it is left out. */
function table(id, rows, columns, { otherwise, isOwn } = {}) {
  const card = byId(id);
  card.hidden = !rows?.length && !otherwise;
  if (!rows?.length) return fill(card.lastElementChild, tag("p.note", otherwise));
  const cells = rows.slice(0, MOST_ROWS).map((row) => columns.map(([, cell]) => cell(row)));
  const isKnown = (cell) => cell != null && cell !== false && cell !== "–";
  const used = [...columns.keys()].filter((place) => cells.some((row) => isKnown(row[place])));
  const line = (kind, row) => used.map((place) => tag(kind + (columns[place][2] ?? ""), row[place]));
  const body = cells.map((row, place) => tag(isOwn?.(rows[place]) ? "tr.own" : "tr", line("td", row)));
  fill(
    card.lastElementChild,
    tag("table", tag("thead", tag("tr", line("th", columns.map(([heading]) => heading)))), tag("tbody", body)),
    rows.length > MOST_ROWS && tag("p.note", `And ${count(rows.length - MOST_ROWS)} more.`),
  );
}

const name = (text, kind = "") => Object.assign(tag(`span.name${kind}`, text), { title: text });

function gauge(value, most) {
  if (value == null || !(most > 0)) return null;
  const level = tag("i");
  level.style.width = `${Math.min(100, Math.round((100 * value) / most))}%`;
  return Object.assign(tag(value > most ? "span.gauge.bad" : "span.gauge", level), { role: "img", ariaLabel: percent(value / most) });
}

const sourced = (watts, provenance) => [watts == null ? chip("bad", "no reading") : power(watts), tag("small", provenance)];

function showDecisions(now, { decisions }, when) {
  const latest = decisions.toSorted((a, b) => Math.min(b.until_s, now.uptime_s - 5) - Math.min(a.until_s, now.uptime_s - 5));
  table("decisions", latest.slice(0, MOST_DECISIONS), [
    ["Since", (it) => when(it.from_s)],
    ["Why", (it) => [it.why, tag("small", `${it.reason} · ${it.count > 1 ? `${count(it.count)} times, last at ${when(it.until_s)}` : "once"}`)], ".words"],
    ["Limit", (it) => limit(it.limit), ".figure"],
    ["Duty", (it) => percent(Math.round(100 * it.duty) / 100), ".figure.extra"],
    ["Cap", (it) => power(it.cap_w), ".figure.extra"],
    ["Power", (it) => power(it.power_w), ".figure.extra"],
  ]);
}

function showHappenings(now, { fallbacks, alarms, changes }, when) {
  const lasted = ({ from_s, until_s }) => `for ${duration(Math.max(0.1, until_s - from_s))}`;
  const rows = [
    ...fallbacks.map((it) => [it.from_s, chip("bad", "fallback"), it.why, `${lasted(it)}, at limit ${limit(it.limit)} and duty ${percent(it.duty)}`]),
    ...alarms.map((it) => [it.from_s, chip(it.until_s == null ? alarmTone(it.name) : "plain", it.name), it.message, it.until_s == null ? "still on" : `${lasted(it)}, now over`]),
    ...changes.map((it) => [it.at_s, chip("plain", "change"), it.what, `by ${it.by}`]),
  ].sort((a, b) => b[0] - a[0]);
  table("happenings", rows, [
    ["Time", ([at_s]) => when(at_s)],
    ["What", ([, kind, text, note]) => [kind, " ", text, tag("small", note)], ".words"],
  ], { otherwise: "None since the start." });
}

function showFleet({ fleet }) {
  const units = fleet?.units ?? [];
  const members = fleet?.members ?? [];
  const membersOf = Map.groupBy(members, ({ unit }) => (units.some(({ path }) => path === unit) ? unit : null));
  const memberRows = (path, depth) => (membersOf.get(path) ?? []).map((member) => ({ ...member, depth, most_w: member.grant_w }));
  const depthOf = (path) => units.filter((outer) => outer.path !== path && (outer.path === "" || path.startsWith(`${outer.path}/`))).length;
  const rows = units.flatMap(({ path, budget_w, granted_w, draw_w }) => [
    { name: path.split("/").at(-1) || fleet.pool, isUnit: true, depth: depthOf(path), budget_w, grant_w: granted_w, draw_w, most_w: budget_w },
    ...memberRows(path, depthOf(path) + 1),
  ]).concat(memberRows(null, 0));
  const indented = (it) => {
    const label = name(it.name, it.isUnit ? ".unit" : "");
    label.style.marginLeft = `${14 * it.depth}px`;
    return label;
  };
  table("fleet", rows, [
    ["Unit or member", indented],
    ["State", (it) => (it.state ? stateChip(it.state) : it.budget_w != null && tag("span.phone", `≤ ${power(it.budget_w)}`))],
    ["Budget", (it) => it.isUnit && power(it.budget_w), ".figure.extra"],
    ["Floor", (it) => !it.isUnit && power(it.floor_w), ".figure.extra"],
    ["Priority", (it) => !it.isUnit && count(it.priority), ".figure.extra"],
    ["Grant", (it) => power(it.grant_w), ".figure"],
    ["Draw", (it) => [power(it.draw_w), it.provenance && it.provenance !== "measured" && tag("small", it.provenance)], ".figure"],
    ["Of its budget or grant", (it) => gauge(it.draw_w, it.most_w), ".extra"],
  ], { otherwise: fleet && "The tree is not known now.", isOwn: (it) => !it.isUnit && it.name === fleet.name });
  if (!fleet) return;
  const leftOut = fleet.members_left_out ? ` ${count(fleet.members_left_out)} members are left out; wattgate fleet status has them all.` : "";
  const own = ` ${fleet.name} is granted ${power(fleet.grant_w)} in ${fleet.pool}, over a floor of ${power(fleet.floor_w)}. Draws are the members' own readings.`;
  fill(byId("fleet").querySelector("p"), stateChip(fleet.state), own, leftOut);
}

function showEvents(now) {
  const at = (time) => (time ? moment(Date.parse(time)) : "further notice");
  const metAfter = (it) => (it.time_to_comply_s == null ? chip("bad", "not met") : duration(it.late_s + it.time_to_comply_s));
  table("events", (now.events ?? now.fleet?.events)?.toReversed(), [
    ["Event", (it) => [name(it.event), tag("small", chip(it.state === "running" ? "warn" : "plain", it.state), it.cut_short && "cut short")]],
    ["From", (it) => [at(it.start), tag("small", `until ${at(it.end)}`)], ".extra"],
    ["Asked", (it) => power(it.asked_w), ".figure"],
    ["Delivered", (it) => sourced(it.delivered_w, it.provenance), ".figure"],
    ["Met after", (it) => it.delivered_w != null && metAfter(it), ".figure"],
    ["Time over", (it) => percent(it.over_share), ".figure.extra"],
    ["Rebound", (it) => power(it.rebound_w), ".figure.extra"],
  ]);
}

export function showTables(now, past, startMs) {
  const when = (at_s) => moment(startMs + 1e3 * at_s);
  const capOf = (device) => now.caps?.devices?.find(({ id }) => id === device.id)?.cap_w;
  showDecisions(now, past, when);
  showHappenings(now, past, when);
  showFleet(now);
  showEvents(now);
  table("replicas", now.replicas, [
    ["Engine", (it) => [name(it.upstream), tag("small", name([it.devices ?? []].flat().join(", ")))]],
    ["Health", (it) => [stateChip(it.health), it.spared && chip("plain", "spared"), it.problem && tag("small", it.problem)]],
    [`Power, ${now.provenance}`, (it) => power(it.power_w), ".figure"],
    ["Running", (it) => count(it.in_flight), ".figure"],
    ["Requests", (it) => count(it.requests), ".figure.extra"],
    ["Tokens", (it) => count(it.tokens), ".figure.extra"],
  ]);
  table("devices", now.devices, [
    ["Device", (it) => [name(it.name), tag("small", name(it.id))]],
    ["Power", (it) => sourced(it.power_w, it.provenance), ".figure"],
    ["Of its limit", (it) => (capOf(it) ?? it.limit_w) && [gauge(it.power_w, capOf(it) ?? it.limit_w), tag("small", power(capOf(it) ?? it.limit_w))]],
    ["Heat", (it) => it.temperature_c != null && `${count(it.temperature_c)} °C`, ".figure"],
    ["Busy", (it) => percent(it.utilization), ".figure.extra"],
    ["Energy", (it) => energy(it.energy_j), ".figure.extra"],
  ]);
  fill(byId("latency").querySelector("small"), `${workSource(now)}, at the gate, in the last one to two minutes`);
  table("latency", Object.entries(now.recent_latency ?? {}).filter(([, it]) => it.requests).sort().reverse(), [
    ["Class", ([kind]) => kind],
    ["Requests", ([, it]) => count(it.requests), ".figure.extra"],
    ["First token", ([, it]) => percentiles(it.first_token_p95_s, it.first_token_p99_s), ".figure"],
    ["Per token", ([, it]) => percentiles(it.per_token_p95_s, it.per_token_p99_s), ".figure"],
  ], { otherwise: now.recent_latency && "No recent requests." });
  table("meters", now.other_meters, [
    ["Meter", (it) => [it.scope, tag("small", name(it.sensor))]],
    ["Power", (it) => sourced(it.power_w, it.provenance), ".figure"],
    ["Now", (it) => it.estimated_w != null && sourced(it.estimated_w, "estimated"), ".figure"],
    ["Renewed every", (it) => duration(it.refresh_s), ".figure.extra"],
    ["Energy", (it) => energy(it.energy_j), ".figure"],
  ]);
  table("goals", now.goals, [
    ["Goal", (it) => it.name],
    ["Limit", (it) => number(it.limit), ".figure"],
    ["Now", (it) => number(it.value), ".figure"],
    ["State", (it) => (it.met == null ? chip("plain", "not known yet") : stateChip(it.met ? "met" : "missed"))],
  ]);
}

const percentiles = (p95_s, p99_s) => p95_s != null && [`p95 ${duration(p95_s)}`, tag("small", `p99 ${duration(p99_s)}`)];
