// The top of the page: the verdict, the alarms and the key figures.

import { budgetName, byId, chip, count, duration, fill, limit, number, percent, power, tag, words, workSource } from "./text.js";

/** The budget is lost, or the job is at risk. */
const GRAVE = /^(unattainable|not_holding|.*stale|pacing_refused|resume_failed|controller_failed|loop_stalled)$/;

export const alarmTone = (name) => (GRAVE.test(name) ? "bad" : "warn");

function verdict({ state, budgets, shadow, policy, alarms }) {
  const named = (some) => (some.length === 1 ? budgetName(some[0]) : `${some.length} budgets`);
  const broken = budgets.filter((budget) => !budget.holding);
  const blamed = named(broken.length ? broken : budgets);
  if (state === "starting") return ["plain", "Starting"];
  if (alarms.some(({ name }) => /^(controller_failed|loop_stalled)$/.test(name))) return ["bad", "Control has stopped"];
  if (state === "stale") return ["bad", "No fresh readings"];
  if (state === "policy_fault") return ["bad", "The policy has failed"];
  if (!budgets.length) return ["plain", "Measuring"];
  if (state === "unattainable") return ["bad", `Cannot reach ${blamed}`];
  const enforces = !shadow && policy !== "off";
  if (state === "holding") return enforces ? ["good", `Holding ${named(budgets)}`] : ["warn", `Within ${named(budgets)}, not enforcing`];
  return ["bad", enforces ? `Not holding ${blamed}` : `Passed ${blamed}, not enforcing`];
}

function modes(now) {
  const enforces = now.budgets.length > 0 && now.policy !== "off";
  return [
    now.shadow ? chip("warn", "Shadow: nothing is held back") : enforces && chip("plain", "Enforcing"),
    now.policy === "off" && now.budgets.length > 0 && chip("warn", "Policy off: nothing is held back"),
    now.pinned && chip("warn", "Pinned"),
    now.draining && chip("warn", "Draining"),
    now.held_by_trainer && chip("plain", "Held by the trainer"),
    now.phase && chip("plain", `Phase ${now.phase}`),
    now.pilot && chip("plain", `Pilot: ${now.pilot.pairs_done} of ${now.pilot.pairs} pairs`),
    now.provenance !== "measured" && chip("warn", `Power is ${now.provenance}`),
  ];
}

function figures(now) {
  const steers = now.budgets.length > 0;
  const idle = now.shadow ? ", not applied" : "";
  const [kind, latency] = Object.entries(now.recent_latency ?? {}).sort().reverse().find(([, it]) => it.requests) ?? [];
  const meanWait = now.admitted_requests ? `mean wait ${duration(now.queue_wait_s / now.admitted_requests)}` : "sequences";
  return [
    ["Power", now.power_w == null ? "no reading" : power(now.power_w), now.provenance],
    steers && ["Running", count(now.in_flight), `limit ${limit(now.limit)}${idle}`],
    steers && ["Queued", count(now.queued), meanWait],
    steers && ["Duty", percent(Math.round(100 * (now.mean_duty ?? now.duty)) / 100), `mean of 10 s${idle}`],
    now.caps?.total_w != null && ["Firmware caps", power(now.caps.total_w), "in force, in all"],
    ["Tokens a second", number(now.tokens_per_s), `${workSource(now)}, 10 s`],
    ["Joules per token", number(now.joules_per_token), `${now.provenance}, 10 s`],
    now.recent_latency && ["First token, p95", duration(latency?.first_token_p95_s), latency ? `${workSource(now)}, ${kind}` : "no recent requests"],
    now.upstream_errors > 0 && ["Upstream errors", count(now.upstream_errors), `of ${count(now.requests)} requests`],
  ].filter(Boolean);
}

export function showGlance(now) {
  const [tone, headline] = verdict(now);
  const upstream = now.replicas ? `${now.replicas.length} replicas` : now.upstream;
  const about = [upstream && `in front of ${upstream}`, `policy ${now.policy}`, `sensor ${now.sensor}`, `up ${duration(Math.max(1, Math.floor(now.uptime_s)))}`];
  document.title = `${now.alarms.length ? `(${now.alarms.length}) ` : ""}${headline} · wattgate`;
  byId("verdict").className = `card ${tone}`;
  fill(byId("about"), about.filter(Boolean).join(" · "));
  fill(byId("version"), `wattgate ${now.version} ·`);
  fill(byId("headline"), headline);
  fill(byId("modes"), modes(now));
  fill(byId("why"), now.why);
  fill(byId("alarms"), now.alarms.map(({ name, message }) => tag(`li.${alarmTone(name)}`, tag("strong", name), " ", message)));
  fill(byId("figures"), figures(now).map(([name, value, note]) => tag("div", tag("dt", name), tag("dd", value), tag("dd.note", note))));
}

export function stateChip(state) {
  const tone = /^(holding|active|up|met|ok)$/.test(state) ? "good" : /down|silent|lost|stale|miss|refus|not_|unatt|fault/.test(state) ? "bad" : "warn";
  return chip(tone, words(state));
}
