// Follows what a trial prints.

import { byId, element, morph, on } from "../dom.js";
import { get } from "./api.js";

const KEPT = 200_000;
const NO_FILE = "There is no output so far. None is kept with log_to_file=False or loggers=[].";
// deno-lint-ignore no-control-regex
const STYLING = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** By the element that shows it: { file, offset, text }. */
const outputs = new WeakMap();

/** As a terminal would leave it: a progress bar draws over its own line. */
const asShown = (text) =>
  text.replace(STYLING, "").split("\n").map((line) => line.split("\r").findLast(Boolean)).join("\n");

/** Fetches what is new of the trial at this path, if its output is on show. */
export async function readOutput(path, signal) {
  const holder = byId("output");
  if (!holder) return;
  const [files, pre] = holder.children;
  if (outputs.get(holder)?.file !== files.value) {
    outputs.set(holder, { file: files.value, offset: -KEPT, text: "" });
  }
  const output = outputs.get(holder);
  const isAtEnd = () => pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 20;
  if (output.text.length === KEPT && !isAtEnd()) return; // More would push away what the person is reading.
  const part = await get(`${path}/output`, { file: output.file, offset: output.offset }, signal);
  if (part.size < output.offset || part.size - part.offset > KEPT) return outputs.delete(holder);
  output.text = (output.text + part.text).slice(-KEPT);
  output.offset = part.offset;
  morph(files, part.files.map((name) => element("option", {}, name)));
  files.hidden = part.files.length < 2;
  output.file ||= files.value;
  if (output.text && !part.text) return;
  const wasAtEnd = isAtEnd();
  const text = (part.size > KEPT ? "The start is left out. “tune logs” prints all.\n" : "") +
    asShown(output.text);
  if (pre.firstChild && text.startsWith(pre.firstChild.data)) {
    pre.firstChild.appendData(text.slice(pre.firstChild.length));
  } else pre.textContent = text || (part.files.length ? "It has printed nothing." : NO_FILE);
  if (wasAtEnd) pre.scrollTop = pre.scrollHeight;
}

on("change", "#output select", (_, files) => {
  outputs.delete(files.parentNode);
  files.nextSibling.replaceChildren("Loading");
});
