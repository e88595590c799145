// Sends commands: from a button at once, or from the form that it opens. forms.py describes them.

import { address, addressWith } from "../address.js";
import { byId, on } from "../dom.js";
import { experimentPath, post, Refusal } from "./api.js";

const TOAST_MS = 6000;
const DONE = {
  pause: "Paused. No more trials start.",
  resume: "Resumed.",
  set: "The limits are set.",
  stop: "It has been told to stop.",
  release: "Released.",
  retry: "It will run again.",
  enqueue: "Enqueued.",
};
/** By button: the key of a command whose answer was lost, so that trying again does no harm. */
const keys = new WeakMap();
let toastTimer;

export function toast(text) {
  const box = byId("toast");
  box.textContent = text;
  box.togglePopover(false); // Showing it anew puts it above a dialog.
  box.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.togglePopover(false), TOAST_MS);
}

/** A parameter that depends on a choice is there only while that has its option. A metric needs a value. */
function adapt(form) {
  for (const label of form.querySelectorAll("[data-parent]")) {
    const parent = form.querySelector(`[data-key="${CSS.escape(label.dataset.parent)}"]`).control;
    label.hidden = label.control.disabled = parent.disabled || parent.value !== label.dataset.option;
  }
  const [name, value] = form.querySelectorAll("[data-metric]");
  if (name) name.required = value.required = Boolean(name.value || value.value);
}

/** Undefined if there is none to send. */
function valueOf(input) {
  if (input.type === "checkbox") return input.checked;
  if (input.type === "hidden") return JSON.parse(input.value);
  if ("empty" in input.dataset) {
    if (input.value === input.defaultValue) return undefined;
    if (input.value === "") return JSON.parse(input.dataset.empty);
  }
  if (input.value === "") return undefined;
  return input.type === "number" ? input.valueAsNumber : input.value;
}

function bodyOf(form) {
  const body = {};
  const within = (group) => (body[group] ??= Object.create(null));
  for (const input of form.querySelectorAll("[data-to]:enabled")) {
    const [group, name] = JSON.parse(input.dataset.to);
    const value = valueOf(input);
    if (value === undefined) continue;
    if (input.selectedOptions) {
      Object.assign(within(group), JSON.parse(input.selectedOptions[0].dataset.values));
    } else if (name === undefined) body[group] = value;
    else within(group)[name] = value;
  }
  const [name, value] = form.querySelectorAll("[data-metric]");
  if (name?.value.trim()) within("metrics")[name.value.trim()] = value.valueAsNumber;
  return body;
}

function shaped(action, body) {
  const { config = {}, metrics = {}, ...rest } = body;
  if (action === "add") return { rows: [{ config, results: [metrics] }], ...rest };
  return action === "enqueue" ? { config, ...rest } : body;
}

function inWords(action, { text = "", decision, trial }) {
  if (action !== "report") return `${DONE[action] ?? "Recorded."} ${text}`;
  return decision === "stop"
    ? `Recorded, and the trial is over. ${trial?.stop_explanation ?? text}`
    : "Recorded. Go on.";
}

/** Gives the reason if the command did nothing. */
async function send(holder, body) {
  const { action, path } = holder.dataset;
  if (!keys.has(holder)) keys.set(holder, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const url = `${experimentPath(address().get("experiment"))}/${path}`;
    const answer = await post(url, shaped(action, body), keys.get(holder));
    keys.delete(holder);
    if (!["done", "trial"].includes(answer.status)) return answer.text || "No trial is to be had just now.";
    if (action === "ask") location.hash = addressWith({ trial: Number(answer.trial.trial_id.match(/\d+$/)) });
    else toast(inWords(action, answer));
  } catch (error) {
    if (!(error instanceof Refusal)) return "The server did not answer. It is safe to send this again.";
    if (!error.isPassing) keys.delete(holder);
    return error.message;
  }
}

on("click", "[data-act]", async (_, button) => {
  const dialog = button.parentNode.querySelector("dialog");
  if (!dialog) {
    const reason = await send(button.parentNode, {});
    return reason && toast(reason);
  }
  dialog.querySelector("form").reset();
  dialog.querySelector(".refusal").textContent = "";
  adapt(dialog.querySelector("form"));
  dialog.showModal();
});

for (const type of ["input", "change"]) on(type, "[data-action] form", (_, form) => adapt(form));
on("shown", "main, #trial-parts", (_, holder) => holder.querySelectorAll("form").forEach(adapt));

// Before the browser checks the form: a number outside its range may be meant.
on("click", "[data-action] form .primary", (_, { form }) => {
  const isWithin = ({ validity }) => !validity.valueMissing && !validity.badInput;
  form.noValidate = Boolean(form.querySelector("[type=checkbox]:checked")) &&
    [...form.elements].every(isWithin);
});

on("submit", "[data-action] form", async (event, form) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const reason = await send(form.closest("[data-action]"), bodyOf(form));
  form.ariaBusy = null;
  form.querySelector(".refusal").textContent = reason ?? "";
  if (!reason) form.closest("dialog").close();
  else if (!form.checkVisibility()) toast(reason);
});

on("click", "[data-close]", (_, button) => button.closest("dialog").close());
