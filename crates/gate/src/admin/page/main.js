// Asks for the status once a second, and says so plainly when no answer comes.

import { recolour, showCharts } from "./charts.js";
import { showGlance } from "./glance.js";
import { ask, hasToken, keepToken, showActions, startSteering } from "./steer.js";
import { showTables } from "./tables.js";
import { byId, fill, moment, stored } from "./text.js";

const EVERY_MS = 1000;
/** A larger shift in the time of the run's start means a restart, or a clock that was set. */
const SAME_START_MS = 3000;
const THEMES = ["auto", "light", "dark"];

let span_s = Number(stored("localStorage", "span") ?? 300);
/** The points held, and the span that they were fetched for. */
let held = null;
let startMs = 0;
let heardMs = null;
let timer;
let round = 0;

async function fetchAll() {
  const now = await ask("status");
  const sinceMs = Date.now() - 1e3 * now.uptime_s;
  const isStalled = now.alarms.some((alarm) => alarm.name === "loop_stalled");
  if (!held || (!isStalled && Math.abs(sinceMs - startMs) > SAME_START_MS)) [held, startMs] = [null, sinceMs];
  const wanted_s = span_s;
  const old = held?.span_s === wanted_s ? held.points : [];
  // The last point was still filling, so it is fetched again.
  const past = await ask(`history?span_s=${wanted_s}&from_s=${old.at(-1)?.t_s ?? 0}`);
  const kept = old.slice(0, -1).filter((point) => point.t_s + past.step_s > now.uptime_s - wanted_s);
  return [now, { ...past, span_s: wanted_s, points: [...kept, ...past.points] }];
}

function showConnection(failure) {
  const isLocked = failure?.status === 401;
  const isLost = Boolean(failure) && !isLocked;
  document.body.classList.toggle("empty", isLocked || heardMs === null);
  document.body.classList.toggle("lost", isLost);
  byId("unlock").hidden = !isLocked;
  byId("lost").hidden = !isLost;
  byId("actions").querySelectorAll("button").forEach((button) => (button.disabled = isLost));
  fill(byId("unlock").querySelector(".error"), isLocked && hasToken() && "That is not this run's admin token.");
  if (isLost) {
    document.title = "No connection · wattgate";
    const since = heardMs === null ? "" : ` These figures are from ${moment(heardMs)}.`;
    fill(byId("lost"), `No connection: wattgate has stopped, or cannot be reached.${since} Trying again.`);
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const [answer, failure] = await fetchAll().then((answer) => [answer], (failure) => [null, failure]);
  if (mine !== round) return;
  timer = setTimeout(refresh, EVERY_MS);
  held = answer?.[1] ?? null;
  if (answer) heardMs = Date.now();
  showConnection(failure);
  if (!answer) return;
  const [now, past] = answer;
  showGlance(now);
  showActions(now);
  showTables(now, past, startMs);
  showCharts(now, past, startMs, past.span_s);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = stored("localStorage", "theme", theme);
  fill(byId("theme"), `Theme: ${theme}`);
  byId("theme").onclick = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
  recolour();
}

for (const choice of byId("span").elements) {
  choice.checked = Number(choice.value) === span_s;
  choice.onchange = () => {
    span_s = Number(stored("localStorage", "span", choice.value));
    refresh();
  };
}
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  keepToken(event.target.elements.token.value);
  refresh();
};
matchMedia("(prefers-color-scheme: dark)").onchange = recolour;
// A hidden tab's timers slow down, so what it shows may be a minute old.
document.onvisibilitychange = () => document.hidden || refresh();
setTheme(stored("localStorage", "theme") ?? THEMES[0]);
startSteering(refresh);
refresh();
