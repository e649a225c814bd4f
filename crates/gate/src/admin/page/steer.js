// The three changes. Each is confirmed in one dialog, which also asks for the token.

import { budgetName, byId, fill, stored, tag } from "./text.js";

const dialog = byId("change");
const form = dialog.querySelector("form");
const fields = form.elements;
const error = form.querySelector(".error");
const DONE_SHOWN_MS = 10_000;

/** It goes in a header and never in a cookie, so that no other page can use it. */
let token = stored("sessionStorage", "token") ?? "";
let now, wish, onChange, doneTimer;

export function keepToken(text) {
  token = stored("sessionStorage", "token", text.trim());
}

export const hasToken = () => token !== "";

/** Gives the reply's JSON. A refusal is thrown as an error with its `status`. */
export async function ask(route, body) {
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
  const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const reply = await fetch(route, { ...request, headers, signal: AbortSignal.timeout(body ? 15_000 : 4000) });
  const json = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(json.error), { status: reply.status });
  return json;
}

function open(title, effect, change) {
  wish = change;
  fill(byId("change-title"), title);
  fill(byId("change-effect"), effect);
  fill(byId("token-command"), `wattgate steer --admin ${location.host} --print-token`);
  fill(fields.apply, title);
  fill(error);
  fields.budgetFields.hidden = fields.budgetFields.disabled = change !== null;
  fields.by.value = stored("localStorage", "name") ?? "";
  fields.token.value = token;
  dialog.showModal();
}

function offerBudget() {
  fields.budget.value = `${now.own_budgets?.[fields.place.value]?.watts ?? ""}W`;
}

function changeBudget() {
  const option = (budget, value) => Object.assign(tag("option", budgetName({ ...budget, ...now.own_budgets?.[value] })), { value });
  fields.place.replaceChildren(...now.budgets.map(option).filter((_, place) => place !== now.granted_place));
  offerBudget();
  open("Change budget", "It applies at once, and lasts until wattgate restarts.", null);
  fields.budget.focus();
  fields.budget.select();
}

const shadowChange = () => (now.shadow
  ? ["Start enforcing", "wattgate will hold work back to keep every budget."]
  : ["Switch to shadow", "wattgate will decide and record, but hold nothing back. Power can then pass every budget."]);

const pinChange = () => (now.pinned
  ? ["Unpin safe limit", "The policy decides again."]
  : ["Pin safe limit", "The last setting that was proven safe takes the policy's place. The guard may still go lower. Expect fewer tokens."]);

async function submit(event) {
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  keepToken(fields.token.value);
  const name = fields.by.value.includes(token) ? "" : stored("localStorage", "name", fields.by.value.trim());
  const change = wish ?? { budget: fields.budget.value, place: Number(fields.place.value) };
  try {
    const { applied, changes } = await ask("steer", { ...change, by: `${name} (dashboard)`.trim() });
    dialog.close();
    fill(byId("done"), `${applied ? "Done" : "Accepted, but not applied yet"}: ${changes.join(", ")}.`);
    clearTimeout(doneTimer);
    doneTimer = setTimeout(() => fill(byId("done")), DONE_SHOWN_MS);
    onChange();
  } catch (refusal) {
    fill(error, refusal.status ? `Refused: ${refusal.message}.` : "No answer, so the change may or may not have been made. Check the page before you try again.");
    if (refusal.status === 401) fields.token.select();
  }
  form.ariaBusy = "false";
}

export function startSteering(changed) {
  onChange = changed;
  byId("set-budget").onclick = changeBudget;
  byId("set-shadow").onclick = () => open(...shadowChange(), { shadow: !now.shadow });
  byId("set-pinned").onclick = () => open(...pinChange(), { pinned: !now.pinned });
  fields.place.onchange = offerBudget;
  fields.cancel.onclick = () => dialog.close();
  form.onsubmit = submit;
}

export function showActions(status) {
  now = status;
  byId("actions").hidden = !now.budgets.length;
  byId("set-budget").hidden = now.granted_place === 0;
  fill(byId("set-shadow"), `${shadowChange()[0]}…`);
  fill(byId("set-pinned"), `${pinChange()[0]}…`);
}
