// Draws the figures with plotly, one after the other, and turns clicks and boxes in them into selections.

import { markTraces, numbersWithin } from "./marks.js";
import { select, selected } from "./selection.js";

const CONFIG = {
  displaylogo: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["select2d", "zoom2d", "autoScale2d", "toImage"]],
};
/** A plot is drawn only within so many pixels of the screen. */
const NEAR = 200;
const HAS_MOUSE = matchMedia("(pointer: fine)").matches;

/** By element: { figure, data, isStale, turn, size, drawn }. */
const plots = new Map();
let isDrawing = false;
let isPressed = false;
let revision = 0;

const sizeOf = (holder) => `${holder.clientWidth} ${holder.clientHeight}`;

const nearness = new IntersectionObserver(() => drawPlots(), { rootMargin: `${NEAR}px` });

const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const plot = plots.get(target);
    if (plot && plot.size !== sizeOf(target)) plot.isStale = true;
  }
  drawPlots();
});

/** Gives the element its figure. `data` is that of its panel. */
export function setFigure(holder, figure, data) {
  if (!plots.has(holder)) {
    plots.set(holder, { turn: 0 });
    nearness.observe(holder);
    sizes.observe(holder);
  }
  holder.style.minHeight = `${figure.layout.height}px`;
  Object.assign(plots.get(holder), { figure, data, isStale: true });
}

/** With `isNews`, only rows have changed, so only the plots that draw those are stale. */
export function redrawPlots(isNews) {
  for (const plot of plots.values()) plot.isStale ||= !isNews || Boolean(plot.figure.marks);
  drawPlots();
}

function isNear(holder) {
  const { top, bottom, width } = holder.getBoundingClientRect();
  return width > 0 && bottom >= -NEAR && top <= innerHeight + NEAR;
}

/** The one that has waited longest, so that constant news starves none. */
function nextStale() {
  for (const holder of plots.keys()) {
    if (holder.isConnected) continue;
    Plotly.purge(holder);
    nearness.unobserve(holder);
    sizes.unobserve(holder);
    plots.delete(holder);
  }
  const stale = [...plots].filter(([holder, plot]) => plot.isStale && isNear(holder));
  return stale.sort(([, a], [, b]) => a.turn - b.turn)[0];
}

export async function drawPlots() {
  if (isDrawing || !globalThis.Plotly) return;
  isDrawing = true;
  document.body.dataset.drawing = "yes";
  try {
    for (let next; !isPressed && (next = nextStale());) {
      await draw(...next);
      await new Promise((resume) => setTimeout(resume)); // Lets the page answer between two plots.
    }
  } finally {
    isDrawing = false;
    document.body.dataset.drawing = "no";
  }
}

/** plotly needs real colours in place of the style sheet's names. */
function coloured(value, style, key = "") {
  if (typeof value === "string") {
    return key.endsWith("color") ? style.getPropertyValue(value.slice(4, -1)) || value : value;
  }
  if (Array.isArray(value)) {
    return typeof value[0] === "object" ? value.map((each) => coloured(each, style)) : [...value];
  }
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, coloured(each, style, name)]));
}

/** A trace of the figure's own follows the selection if its points are trials, or else goes on to the last dot. */
function following(trace, found, marked) {
  if (trace.customdata && found.isActive) {
    const selectedpoints = [...trace.customdata.keys()].filter((index) =>
      found.numbers.has(trace.customdata[index])
    );
    return { ...trace, selectedpoints, unselected: { marker: { opacity: 0.2 } } };
  }
  if (trace.meta !== "goes on" || trace.x.length < 2) return trace;
  const end = marked.flatMap((each) => each.x).reduce((a, b) => Math.max(a, b), trace.x.at(-2));
  return { ...trace, x: trace.x.with(-1, end), y: trace.y.with(-1, trace.y.at(-2)) };
}

function layoutOf(figure, holder, note) {
  const style = getComputedStyle(document.body);
  const corner = { xref: "paper", yref: "paper", x: 1, y: 1, yanchor: "top", showarrow: false };
  return {
    font: { family: style.fontFamily, size: 12, color: "var(--muted)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    hovermode: "closest",
    hoverlabel: {
      bgcolor: "var(--card)",
      bordercolor: "var(--line)",
      font: { color: "var(--ink)" },
      align: "left",
    },
    legend: {
      orientation: "h",
      x: 0,
      y: 1,
      yanchor: "bottom",
      font: { size: 11 },
      itemclick: false,
      itemdoubleclick: false,
    },
    modebar: { bgcolor: "var(--card)", color: "var(--muted)", activecolor: "var(--ink)", orientation: "v" },
    annotations: note ? [{ ...corner, text: note, font: { size: 10 }, bgcolor: "var(--card)" }] : [],
    dragmode: HAS_MOUSE && (figure.marks ? "select" : "zoom"),
    // A zoom lasts until an axis gets another meaning.
    uirevision: JSON.stringify(
      [figure.layout.xaxis, figure.layout.yaxis].map((axis) => [axis.title, axis.type]),
    ),
    ...figure.layout,
    width: holder.clientWidth,
    height: holder.clientHeight,
  };
}

async function draw(holder, plot) {
  const { figure, data } = plot;
  const isFirst = !plot.turn;
  Object.assign(plot, { isStale: false, turn: ++revision, size: sizeOf(holder) });
  const found = selected();
  const { traces, note } = figure.marks ? markTraces(figure.marks, data, found) : { traces: [], note: "" };
  const own = figure.data.map((trace, index) => ({ ...following(trace, found, traces), uid: `own${index}` }));
  const whole = { data: [...traces, ...own], layout: layoutOf(figure, holder, note) };
  const wanted = coloured(whole, getComputedStyle(holder));
  const text = JSON.stringify(wanted);
  if (text === plot.drawn) return;
  plot.drawn = text;
  wanted.layout.selectionrevision = revision; // The box of a selection goes.
  await Plotly.react(holder, { ...wanted, config: CONFIG });
  if (isFirst && !holder.closest("dialog")) listenTo(holder, plot);
}

function listenTo(holder, plot) {
  holder.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata !== undefined) select({ trials: new Set([customdata]), ticked: new Set() });
  });
  holder.on("plotly_selected", (box) => {
    if (!box?.range) return;
    plot.drawn = null;
    const { marks } = plot.figure;
    const numbers = marks ? numbersWithin(marks, plot.data, selected().all, box.range) : [];
    const own = box.points.map((point) => point.customdata).filter((number) => number !== undefined);
    select({ trials: new Set([...numbers, ...own]), ticked: new Set() });
  });
}

addEventListener("beforeprint", () => {
  if (globalThis.Plotly) [...plots].forEach(([holder, plot]) => plot.isStale && draw(holder, plot));
});

// Drawing anew would end a drag.
addEventListener("pointerdown", (event) => isPressed = Boolean(event.target.closest("figure")), true);
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () =>
    setTimeout(() => {
      isPressed = false;
      drawPlots();
    }, 50));
}
