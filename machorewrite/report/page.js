"use strict";
// Names come from a binary, so they only ever reach the page as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW_HEIGHT = 26, VISIBLE_ROWS = 16, TALLEST_EXTENT = 8e6;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
let slice, startup, before, after, sorted, matching, haystack;
let sorting = { key: "rank", sign: 1 };

const newSizes = () => slice.copies?.size ?? slice.size;
// Copies may also go back to old bodies, at places that the map does not know.
const pagesAfter = () => slice.copies?.pages ?? after.bytes.size;

function layout(offsets, sizes) {
  const size = slice.pageSize, bytes = new Map(), faults = [];
  let first = Infinity, last = 0;
  offsets.forEach((offset, row) => {
    first = Math.min(first, Math.floor(offset / size));
    last = Math.max(last, Math.floor((offset + sizes[row] - 1) / size));
  });
  for (const row of startup) {
    const start = offsets[row], end = start + sizes[row];
    for (let page = Math.floor(start / size); start < end && page * size < end; page++) {
      const share = Math.min(end, (page + 1) * size) - Math.max(start, page * size);
      bytes.set(page, (bytes.get(page) || 0) + share);
    }
    faults.push(bytes.size);
  }
  return { first, count: offsets.length ? last - first + 1 : 0, bytes, faults };
}

function surface(canvas, height) {
  const width = canvas.clientWidth, context = canvas.getContext("2d");
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.height = `${height}px`;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  return context;
}

function drawMap(name, pages) {
  const canvas = byId(`map-${name}`), width = canvas.clientWidth;
  if (!width) return;
  const cell = Math.max(2, Math.min(26, Math.floor(Math.sqrt((width * 92) / Math.max(before.count, 1)))));
  const columns = Math.floor(width / cell), gap = cell > 10 ? 2 : cell > 3 ? 1 : 0;
  const context = surface(canvas, Math.max(Math.ceil(pages.count / columns), 1) * cell);
  const cold = colour("cold"), hot = colour(name);
  for (let index = 0; index < pages.count; index++) {
    const bytes = pages.bytes.get(pages.first + index) || 0;
    context.fillStyle = bytes ? hot : cold;
    context.globalAlpha = bytes ? 0.3 + (0.7 * bytes) / slice.pageSize : 1;
    context.fillRect((index % columns) * cell, Math.floor(index / columns) * cell, cell - gap, cell - gap);
  }
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const index = Math.floor(offsetY / cell) * columns + Math.min(Math.floor(offsetX / cell), columns - 1);
    const page = pages.first + index, bytes = counted(pages.bytes.get(page) || 0, "startup byte");
    byId("pointed").textContent = index < pages.count ? `${address(page * slice.pageSize)}: ${bytes}` : "";
  };
}

function drawFaults() {
  const canvas = byId("faults"), height = 260, context = surface(canvas, height);
  const box = { left: 44, right: canvas.clientWidth - 84, top: 12, bottom: height - 40 };
  const most = Math.max(before.bytes.size, after.bytes.size), magnitude = 10 ** Math.floor(Math.log10(most / 4));
  const step = Math.max(1, [1, 2, 5, 10].map((n) => n * magnitude).find((n) => n * 5 >= most));
  const top = Math.ceil(most / step) * step;
  const x = (calls) => box.left + ((box.right - box.left) * calls) / startup.length;
  const y = (faults) => box.bottom - ((box.bottom - box.top) * faults) / top;
  context.textBaseline = "middle";
  for (let faults = 0; faults <= top; faults += step) {
    context.fillStyle = colour("line");
    context.fillRect(box.left, Math.round(y(faults)), box.right - box.left, 1);
    context.fillStyle = colour("faint");
    context.textAlign = "right";
    context.fillText(faults.toLocaleString("en"), box.left - 8, y(faults));
  }
  context.textAlign = "center";
  for (const calls of new Set([0, Math.round(startup.length / 2), startup.length])) {
    context.fillText(calls.toLocaleString("en"), x(calls), box.bottom + 12);
  }
  context.fillText("startup functions called", (box.left + box.right) / 2, box.bottom + 30);
  context.textAlign = "left";
  context.lineWidth = 2;
  const spread = Math.abs(y(before.bytes.size) - y(after.bytes.size)) < 14 ? 7 : 0;
  for (const [name, pages, nudge] of [["before", before, -spread], ["after", after, spread]]) {
    context.strokeStyle = context.fillStyle = colour(name);
    context.beginPath();
    context.moveTo(x(0), y(0));
    pages.faults.forEach((faults, index) => {
      if (faults === pages.faults[index - 1]) return;
      context.lineTo(x(index), y(pages.faults[index - 1] || 0));
      context.lineTo(x(index), y(faults));
    });
    context.lineTo(x(startup.length), y(pages.bytes.size));
    context.stroke();
    context.fillText(`${pages.bytes.size.toLocaleString("en")} ${name}`, box.right + 8, y(pages.bytes.size) + nudge);
  }
}

function draw() {
  drawMap("before", before);
  if (!startup.length) return;
  drawMap("after", after);
  drawFaults();
}

const address = (offset) => `0x${(slice.base + offset).toString(16)}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function drawRows() {
  const scroller = byId("scroller"), range = Math.max(scroller.scrollHeight - scroller.clientHeight, 1);
  const first = Math.round((scroller.scrollTop / range) * Math.max(matching.length - VISIBLE_ROWS, 0));
  byId("rows").replaceChildren(...matching.slice(first, first + VISIBLE_ROWS).map((row) => {
    const note = slice.note[row], name = slice.name[row] || `(unnamed, at ${address(slice.old[row])})`;
    const title = [name, slice.symbol[row], note && `Not in order, as ${note}`].filter(Boolean).join("\n");
    const cell = (...content) => element("span", { role: "cell" }, ...content);
    return element("div", { className: "row", role: "row", title },
      cell(slice.rank[row] || ""), cell(...(note ? [element("em", {}, "not in order")] : []), name),
      cell(slice.size[row].toLocaleString("en")), cell(address(slice.old[row])),
      cell(slice.new[row] === slice.old[row] ? "same" : address(slice.new[row])));
  }));
}

function filter() {
  const query = byId("search").value.trim().toLowerCase(), startupOnly = byId("startup-only").checked;
  const offset = /^0x[0-9a-f]+$/.test(query) ? parseInt(query, 16) - slice.base : NaN;
  const holds = (offsets, sizes, row) => offsets[row] <= offset && offset < offsets[row] + sizes[row];
  if (query) haystack ??= slice.name.map((name, row) => `${name}\n${slice.symbol[row]}`.toLowerCase());
  matching = sorted.filter((row) => (!startupOnly || slice.rank[row])
    && (!query || haystack[row].includes(query) || holds(slice.old, slice.size, row) || holds(slice.new, newSizes(), row)));
  byId("count").textContent = counted(matching.length, "function");
  byId("extent").style.height = `${Math.min(matching.length * ROW_HEIGHT, TALLEST_EXTENT)}px`;
  byId("scroller").scrollTop = 0;
  drawRows();
}

function sort() {
  const { key, sign } = sorting, values = key === "rank" ? slice.rank.map((rank) => rank || Infinity) : slice[key];
  sorted = slice.old.map((_, row) => row);
  sorted.sort((one, other) => (values[one] === values[other] ? 0 : values[one] < values[other] ? -sign : sign));
  for (const button of document.querySelectorAll("[data-key]")) {
    button.ariaSort = button.dataset.key === key ? (sign > 0 ? "ascending" : "descending") : null;
  }
  filter();
}

function estimate() {
  const saved = (before.bytes.size - pagesAfter()) * (Number(byId("cost").value) || 0);
  byId("saving").textContent = `${saved.toLocaleString("en", { maximumFractionDigits: 1 })} ms`;
}

function show(index) {
  slice = data.slices[index];
  haystack = null;
  startup = slice.old.map((_, row) => row).filter((row) => slice.rank[row]);
  startup.sort((one, other) => slice.rank[one] - slice.rank[other]);
  [before, after] = [layout(slice.old, slice.size), layout(slice.new, newSizes())];
  const bytes = startup.reduce((sum, row) => sum + slice.size[row], 0);
  document.title = byId("title").textContent = slice.title;
  byId("lead").textContent = startup.length
    ? `${startup.length.toLocaleString("en")} of ${counted(slice.old.length, "function")} run at startup, in `
      + `${counted(bytes, "byte")}.${slice.unknown ? ` Not found: ${counted(slice.unknown, "order line")}.` : ""}`
    : `${counted(slice.old.length, "function")}. Give --order to see which pages hold startup code.`;
  for (const node of document.querySelectorAll(".ordered")) node.hidden = !startup.length;
  byId("pages-before").textContent = before.bytes.size.toLocaleString("en");
  byId("pages-after").textContent = pagesAfter().toLocaleString("en");
  byId("fewest-label").textContent = slice.copies?.byBlocks ? "Fewest for whole functions" : "Fewest possible";
  byId("bytes-added").textContent = (slice.copies?.added ?? 0).toLocaleString("en");
  byId("bytes-added").parentNode.hidden = !slice.copies;
  byId("pages-fewest").textContent = Math.ceil(bytes / slice.pageSize).toLocaleString("en");
  estimate();
  sort();
  draw();
}

function overviewTable([headings, ...rows]) {
  const line = (tag, cells) => element("tr", { className: cells[0] === "Total" ? "total" : "" },
    ...cells.map((cell) => element(tag, { className: /^(over|not measured)$/.test(cell) ? "before" : "" }, cell)));
  return element("div", { className: "wide" }, element("table", {},
    element("thead", {}, line("th", headings)), element("tbody", {}, ...rows.map((row) => line("td", row)))));
}

function overviewNotes(notes) {
  return element("ul", {}, ...notes.map(({ text, name, image, command }) => element("li", {},
    ...(image ? [element("b", {}, image), ": "] : []), text, ...(name ? [" ", element("code", {}, name)] : []),
    ...(command ? [element("pre", {}, command)] : []))));
}

function overviewSection({ title, table, notes, most }) {
  const section = element("section", {}, element("h2", {}, title));
  if (table.length) section.append(overviewTable(table));
  if (notes.length) section.append(overviewNotes(notes.slice(0, most)));
  if (notes.length > most) {
    const summary = element("summary", { className: "hint" }, `${notes.length - most} more`);
    section.append(element("details", {}, summary, overviewNotes(notes.slice(most))));
  }
  return section;
}

byId("overview").append(...data.overview.map(overviewSection));
byId("slice").append(...data.slices.map((each, index) => new Option(each.title, index)));
byId("slice").hidden = data.slices.length < 2;
byId("slice").onchange = (event) => show(event.target.value);
byId("cost").value = data.faultCost;
byId("cost").oninput = estimate;
byId("search").oninput = byId("startup-only").onchange = filter;
byId("scroller").onscroll = drawRows;
for (const button of document.querySelectorAll("[data-key]")) {
  button.onclick = () => {
    const key = button.dataset.key;
    sorting = { key, sign: key === sorting.key ? -sorting.sign : key === "size" ? -1 : 1 };
    sort();
  };
}
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
show(0);
