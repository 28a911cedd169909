"use strict";

const UNITS = new Map(Object.entries({
  ns: 1e-9, "\u00b5s": 1e-6, ms: 1e-3, s: 1, B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40,
}));
const FIGURE = /^(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?) ?([a-zA-Z\u00b5]+|%)?(?: [[\u00b1\u00d7].*)?$/;
const collator = new Intl.Collator("en", { numeric: true });
const orders = history.state ?? {};
addEventListener("hashchange", () => history.replaceState(orders, ""));

// A cell such as "1.2 ms" or "0.9 [0.8, 1.1]" as a number; NaN for anything else.
function figureOf(text) {
  const [, number, unit] = FIGURE.exec(text) ?? [];
  return Number(number) * (unit && unit !== "%" ? UNITS.get(unit) : 1);
}

// A number for each text, by which to sort. Figures come before words.
function ranksOf(texts) {
  const figures = new Map([...new Set(texts)].map((text) => [text, figureOf(text)]));
  const order = [...figures.keys()].sort((a, b) => {
    const [x, y] = [figures.get(a), figures.get(b)];
    return isNaN(x) - isNaN(y) || x - y || (isNaN(x) ? collator.compare(a, b) : 0);
  });
  return new Map(order.map((text, rank) => [text, rank]));
}

// A phrase must begin a word, and a number must also end there: 4MiB is not in 64MiB, nor 2 in 256.
function patternOf(phrase) {
  const literal = phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const start = /^\d/.test(phrase) ? "(?<![\\d.])" : /^\w/.test(phrase) ? "(?<![a-z])" : "";
  return new RegExp(start + literal + (/\d$/.test(phrase) ? "(?!\\.?\\d)" : ""), "i");
}

// Commas part the phrases. One that no row has as a whole is taken word by word.
function filtered(rows, query, textOf) {
  for (const phrase of query.split(",").map((own) => own.trim().replace(/\s+/g, " ")).filter(Boolean)) {
    const having = (patterns) => rows.filter((row) => patterns.every((own) => own.test(textOf(row))));
    const whole = having([patternOf(phrase)]);
    rows = whole.length || /\s-?\d[\d.]*$/.test(phrase) ? whole : having(phrase.split(" ").map(patternOf));
  }
  return rows;
}

// Only the rows on show are in the document, so a long table stays quick.
function enliven(grid, number) {
  const [body, count, more, hint, scroll] = ["tbody", "output", ".more", ".hint", ".scroll"].map((name) => grid.querySelector(name));
  const headings = [...grid.querySelectorAll("th")];
  const [filter, ...filters] = grid.querySelectorAll("input");
  const names = headings.map((heading) => heading.textContent);
  const step = Number(grid.dataset.step);
  const settings = JSON.parse(grid.dataset.settings).flatMap(([text, length]) => Array(length).fill(text));
  const rows = [...body.children].map((element, place) => {
    const cells = [];
    for (let cell = element.firstChild; cell; cell = cell.nextSibling) cells.push(cell.textContent);
    const sought = cells.map((text, column) => {
      if (names[column] === "case") return `${text}\n${settings[place] ?? ""}`;
      return text === "REGRESSION" ? `${text} slower` : text;
    });
    const text = [...sought.filter((_, column) => names[column] !== "baseline"), settings[place]].join("\n");
    return { element, cells, sought, text };
  });
  const kinds = headings.map((heading, column) => {
    const texts = rows.slice(0, step).map((row) => row.cells[column]).filter(Boolean);
    if (names[column] === "case") return "case";
    if (["file", "benchmark", "framework"].includes(names[column])) return "named";
    if (/^(ratio|verdict)/.test(names[column])) return "answer";
    if (texts.some((text) => text.length > 40)) return "prose";
    return (heading.className = texts.every((text) => !isNaN(figureOf(text))) ? "figures" : "");
  });
  let limit = step;

  function show() {
    let found = filtered(rows, filter.value, (row) => row.text);
    filters.forEach((box, column) => (found = filtered(found, box.value, (row) => row.sought[column])));
    const shown = found.slice(0, limit).map((row) => row.element);
    for (const element of shown) {
      element.hidden = false;
      kinds.forEach((kind, column) => (element.cells[column].className = kind));
    }
    body.replaceChildren(...shown);
    more.hidden = shown.length === found.length;
    const [first, matching, all] = [shown, found, rows].map((some) => some.length.toLocaleString("en"));
    count.value = found.length === rows.length ? `${first} of ${all} rows`
      : `${matching} of ${all} rows match${more.hidden ? "" : `; the first ${first} are shown`}`;
    fitWidth();
  }

  // The names stay in view as the figures scroll: the last ones that fit in half of the width.
  function fitWidth() {
    hint.hidden = scroll.scrollWidth <= scroll.clientWidth;
    const lefts = new Map();
    let [column, width] = [Math.max(0, kinds.findLastIndex((kind) => ["named", "case"].includes(kind))), 0];
    for (; column >= 0 && (!width || width + headings[column].offsetWidth <= scroll.clientWidth / 2); column--) {
      lefts.set(column, (width += headings[column].offsetWidth));
    }
    for (const row of grid.querySelectorAll("tr")) {
      [...row.cells].slice(0, 5).forEach((cell, place) => {
        if (cell.classList.toggle("pinned", lefts.has(place))) cell.style.setProperty("--left", `${width - lefts.get(place)}px`);
      });
    }
  }

  function sort(column, sign) {
    const ranks = ranksOf(rows.map((row) => row.cells[column]));
    for (const row of rows) {
      row.rank = row.cells[column] ? sign * ranks.get(row.cells[column]) : ranks.size;
    }
    rows.sort((a, b) => a.rank - b.rank);
    for (const other of headings) other.ariaSort = null;
    headings[column].ariaSort = sign > 0 ? "ascending" : "descending";
  }

  // The history's entry keeps each table's order, for Back and for a reload.
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    orders[number] = [column, heading.ariaSort === "ascending" ? -1 : 1];
    sort(...orders[number]);
    history.replaceState(orders, "");
    show();
  }));
  if (orders[number]) sort(...orders[number]);
  grid.addEventListener("input", () => { limit = step; show(); });
  // After Back, the browser fills the boxes in again, and says nothing.
  addEventListener("pageshow", () => setTimeout(show));
  addEventListener("resize", fitWidth);
  more.addEventListener("click", () => { limit += 5 * step; show(); });
  show();
}

async function asPng(svg, source) {
  const image = new Image();
  image.src = URL.createObjectURL(source);
  await image.decode();
  const { width, height } = svg.viewBox.baseVal;
  const canvas = Object.assign(document.createElement("canvas"), { width: 2.5 * width, height: 2.5 * height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

async function save(button) {
  const [figure, kind] = [button.closest("figure"), button.dataset.save];
  const svg = figure.querySelector("svg");
  const source = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  const href = URL.createObjectURL(kind === "svg" ? source : await asPng(svg, source));
  Object.assign(document.createElement("a"), { href, download: `${figure.dataset.name}.${kind}` }).click();
}

// navigator.clipboard is missing on a page that is served without TLS.
function copy(button) {
  getSelection().selectAllChildren(button.closest(".command").querySelector("pre"));
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", () => copy(button));
}
document.querySelectorAll(".grid").forEach(enliven);
for (const button of document.querySelectorAll("[data-save]")) {
  button.addEventListener("click", () => save(button));
}
