// The table of trials: a page at a time, in the order that the address gives.

import { address, amendAddress } from "./address.js";
import { byId, element, morph, on } from "./dom.js";
import { select, selected, selection } from "./selection.js";
import { columns, sheet, shown } from "./sheet.js";

const PAGE_ROWS = 15;
const words = new Intl.Collator(undefined, { numeric: true });
/** The numbers of the rows on show. */
let onShow = [];
let ordered = [];
let isHeld = false;

/** The numbers of the rows on all pages. */
export const tableOrder = () => ordered.map((row) => row.n);

/** In either direction, numbers come before text such as "nan", and empty cells come last. */
function sortedBy(rows, { read }, sign) {
  const group = (value) => (typeof value === "number" ? 0 : value === undefined ? 2 : 1);
  return rows.toSorted((first, second) => {
    const [a, b] = [read(first), read(second)];
    return group(a) - group(b) || sign * (group(a) ? words.compare(a, b) : a - b);
  });
}

function heading({ key, title }, sort, isNumber) {
  const order = { [key]: "ascending", [`-${key}`]: "descending" }[sort];
  return element(
    "th",
    { scope: "col", "data-key": key, "aria-sort": order, class: isNumber && "number" },
    element("button", { class: "link", "data-sort": key }, title),
  );
}

function nameCell(row) {
  const star = sheet.objectives.length > 1 ? "On the Pareto front" : "The best trial";
  return element(
    "th",
    { scope: "row" },
    element("input", { type: "checkbox", "data-tick": row.n, "aria-label": `Pick out ${row.name}` }),
    element("button", { class: "link", "data-open": row.n }, row.name),
    sheet.winners.has(row.n) &&
      element("span", { class: "star", role: "img", "aria-label": star, title: star }, "★"),
  );
}

function cellOf(row, { key, read }) {
  const value = read(row);
  const text = shown(value);
  const kind = typeof value === "number" ? "number" : key === "why" ? "why" : text.length > 50 && "long";
  const isWhole = text === String(value ?? "") && kind !== "why";
  const dot = key === "status" && element("i", { class: `dot ${row.fate}` });
  return element("td", { class: kind, title: !isWhole && value }, dot, text);
}

function pager(page, count) {
  const [first, last] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, count)];
  const range = count ? `${first + 1} to ${last} of ${count.toLocaleString("en")}` : "No trial matches";
  const held = `${sheet.rows.size.toLocaleString("en")} of the ${sheet.total.toLocaleString("en")} trials`;
  const lack = sheet.isLoading ? `. ${held} have loaded.` : `. This page holds ${held}.`;
  return element(
    "nav",
    { "aria-label": "Pages of trials" },
    element("span", { id: "shown" }, range, sheet.rows.size < sheet.total && lack),
    element("button", { id: "previous", "data-page": page, disabled: !page }, "Previous"),
    element("button", { id: "next", "data-page": page + 2, disabled: last >= count }, "Next"),
  );
}

/** With `isNews`, rows keep their places while the person points at them or tabs through them. */
export function drawTable({ listed, note }, isNews) {
  const holder = byId("table");
  if (!holder) return;
  const all = columns();
  const sort = address().get("sort") ?? "";
  const sorter = all.find(({ key }) => key === sort.replace(/^-/, ""));
  const rows = sorter ? sortedBy(listed, sorter, sort.startsWith("-") ? -1 : 1) : listed;
  ordered = rows;
  const page = Math.max(
    Math.min(parseInt(address().get("page")) || 1, Math.ceil(rows.length / PAGE_ROWS)) - 1,
    0,
  );
  isHeld = isNews && holder.querySelector("tbody:hover, tbody :focus-visible");
  const current = rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map((row) => row.n);
  onShow = [...new Set([...(isHeld ? onShow.filter((n) => sheet.rows.has(n)) : []), ...current])].slice(
    0,
    PAGE_ROWS,
  );
  const shownRows = onShow.map((number) => sheet.rows.get(number));
  const isNumber = ({ read }) => shownRows.some((row) => typeof read(row) === "number");
  const line = (row) =>
    element(
      "tr",
      { "data-key": row.n, class: row.breaks && "breaks", "data-ticked": selection.ticked.has(row.n) },
      nameCell(row),
      all.slice(1).map((column) => cellOf(row, column)),
    );
  const table = element(
    "table",
    { id: "trials" },
    element("thead", {}, element("tr", {}, all.map((column) => heading(column, sort, isNumber(column))))),
    element("tbody", {}, shownRows.map(line)),
  );
  morph(holder, [element("div", { class: "scroll" }, table), pager(page, rows.length)]);
  for (const box of holder.querySelectorAll("[data-tick]")) {
    box.checked = selection.ticked.has(Number(box.dataset.tick));
  }
  if (byId("filter").value !== selection.filter) byId("filter").value = selection.filter;
  morph(byId("filter-note"), [new Text(note)]);
}

function turnTo(values) {
  amendAddress(values);
  drawTable(selected(), false);
}

// Rows that kept their places take the right ones, though no more news may come.
for (const type of ["pointerout", "focusout"]) {
  on(type, "#trials tbody", ({ relatedTarget }, body) => {
    if (isHeld && !body.contains(relatedTarget)) setTimeout(() => drawTable(selected(), true));
  });
}
on("click", "[data-sort]", (_, { dataset: { sort } }) => {
  const next = new Map([[sort, `-${sort}`], [`-${sort}`, ""]]).get(address().get("sort")) ?? sort;
  turnTo({ sort: next, page: "" });
});
on("click", "[data-page]", (_, button) => turnTo({ page: button.dataset.page }));
on("input", "#filter", (_, input) => select({ filter: input.value }));
on("change", "[data-tick]", (_, box) => {
  const page = address().get("page");
  const ticked = new Set(selection.ticked);
  ticked[box.checked ? "add" : "delete"](Number(box.dataset.tick));
  select({ ticked });
  amendAddress({ page });
});
