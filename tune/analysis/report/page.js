"use strict";

const PAGE_ROWS = 20;
const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);

// Users' text only ever goes in as text nodes.
function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function cellText(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 1e-3 ? value.toExponential(3) : String(Number(value.toPrecision(5)));
}

// In either direction, numbers come before text such as "nan", and empty cells come last.
function comparator(column, sign) {
  const group = (value) => (typeof value === "number" ? 0 : value === null ? 2 : 1);
  const words = new Intl.Collator(undefined, { numeric: true });
  return ({ [column]: a }, { [column]: b }) =>
    group(a) - group(b) || sign * (group(a) === 0 ? a - b : words.compare(a, b));
}

function setUpTable({ titles, rows }) {
  const table = byId("trials");
  const kinds = titles.map((_, column) => (rows.some((row) => typeof row[column] === "number") ? "number" : ""));
  const cell = (name, content, column) => Object.assign(element(name, content), { className: kinds[column] });
  let start = 0;

  function show(from) {
    const wanted = byId("filter").value.toLowerCase();
    const kept = rows.filter((row) => !wanted || row.map(cellText).join(" ").toLowerCase().includes(wanted));
    const page = kept.slice((start = from), from + PAGE_ROWS);
    table.tBodies[0].replaceChildren(
      ...page.map((row) => element("tr", ...row.map((value, column) => cell("td", cellText(value), column)))),
    );
    byId("shown").textContent = page.length ? `${start + 1} to ${start + page.length} of ${kept.length}` : "None";
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE_ROWS >= kept.length;
  }

  const headings = titles.map((title, column) => cell("th", element("button", title), column));
  headings.forEach((heading, column) => {
    heading.onclick = () => {
      const ascends = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
      rows.sort(comparator(column, ascends ? 1 : -1));
      show(0);
    };
  });
  table.tHead.append(element("tr", ...headings));
  byId("filter").oninput = () => show(0);
  byId("previous").onclick = () => show(start - PAGE_ROWS);
  byId("next").onclick = () => show(start + PAGE_ROWS);
  show(0);
}

function brush(plot) {
  let shown = "";
  function follow(selection) {
    const chosen = new Set((selection?.points ?? []).map((point) => point.curveNumber));
    const opacity = plot.data.map((_, line) => (!chosen.size || chosen.has(line) ? 1 : 0.07));
    if (shown === opacity.join()) return; // Restyling selects again.
    shown = opacity.join();
    Plotly.restyle(plot, { opacity });
  }
  plot.on("plotly_selected", follow);
  plot.on("plotly_deselect", follow);
}

async function drawPlots(figures) {
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  for (const [index, plot] of document.querySelectorAll(".plot").entries()) {
    await Plotly.newPlot(plot, figures[index].data, figures[index].layout, config);
    if (figures[index].layout.meta === "brush") brush(plot);
    await new Promise((resume) => setTimeout(resume)); // Lets the first plots show while the rest are drawn.
  }
  document.body.dataset.drawn = "yes";
}

setUpTable(dataOf("trial-data"));
drawPlots(dataOf("figure-data"));
