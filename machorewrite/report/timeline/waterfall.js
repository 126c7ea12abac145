// Draws the timeline. Names come from a binary, so they only ever go in as text.
"use strict";

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const KINDS = {load: "+load", initializer: "initializer", task: "task"};
const hasSeveralImages = new Set(data.functions.map(each => each.image)).size > 1;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function placed(made, start, extent, duration) {
  made.style.left = `${100 * start / extent}%`;
  if (duration !== undefined) made.style.width = `${100 * duration / extent}%`;
  return made;
}

const time = us => us === null ? "–" : `${(us / 1000).toFixed(us < 1000 ? 3 : 1)} ms`;
const kindOf = each => KINDS[each.kind] + (each.stage === null ? "" : ` at ${each.stage}`);
const leaf = path => path.split("/").pop();

function ticks(extent) {
  const power = 10 ** Math.floor(Math.log10(extent / 6));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= extent / 6);
  // The last label needs room after its mark.
  return Array.from({length: Math.ceil(0.9 * extent / step)}, (_, index) =>
    placed(element("span", "tick", `${+(index * step / 1000).toPrecision(6)} ms`), index * step, extent));
}

function choose(row, call) {
  const each = data.functions[call.function];
  byId("calls").querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", false);
  row.setAttribute("aria-pressed", true);
  const outcome = call.returned ? `took ${time(call.duration_us)}` : "never returned";
  const facts = `: ${kindOf(each)} in ${each.image}, on thread ${call.thread}. It began at ${time(call.start_us)} and ${outcome}.`;
  byId("chosen").replaceChildren(
    element("p", "", element("code", "", each.name), facts), ...(each.defer ? [element("pre", "", each.defer)] : []));
}

function callRow(call, launch, extent) {
  const each = data.functions[call.function];
  const notes = [hasSeveralImages && leaf(each.image), call.thread > 1 && `thread ${call.thread}`].filter(Boolean);
  const name = element("span", "", each.name, ...notes.map(note => element("small", "", note)));
  name.style.paddingLeft = `${2 * call.depth}ch`;
  const bar = element("span", `bar ${each.kind}${call.returned ? "" : " unfinished"}`);
  const track = element("span", "track", placed(bar, call.start_us, extent, call.duration_us));
  if (launch.main_us !== null) track.append(placed(element("span", "main"), launch.main_us, extent));
  const row = element("button", "call", name, element("span", "", call.returned ? time(call.duration_us) : "no return"), track);
  row.title = each.symbol;
  row.onclick = () => choose(row, call);
  return row;
}

// By kind. A call's time goes to its own kind, and not to that of the call around it.
function totals(launch) {
  const sums = {load: 0, initializer: 0, task: 0}, around = new Map();
  for (const call of launch.calls.filter(each => each.returned)) {
    const kind = data.functions[call.function].kind;
    sums[kind] += call.duration_us;
    if (call.depth) sums[around.get(`${call.thread} ${call.depth - 1}`)] -= call.duration_us;
    around.set(`${call.thread} ${call.depth}`, kind);
  }
  return sums;
}

function draw() {
  const launch = data.launches[byId("run").selectedIndex], query = byId("search").value.trim().toLowerCase();
  const limit = byId("before-main").checked ? launch.main_us ?? Infinity : Infinity;
  const inRange = launch.calls.filter(call => call.start_us < limit);
  const end = inRange.reduce((most, call) => Math.max(most, call.start_us + call.duration_us), launch.main_us ?? 0);
  const extent = Math.max(Math.min(end, limit), 1) * 1.02;
  const matches = each => [each.name, each.symbol, each.image].some(text => text.toLowerCase().includes(query));
  const rows = document.createDocumentFragment();
  for (const call of inRange) if (matches(data.functions[call.function])) rows.append(callRow(call, launch, extent));
  byId("count").textContent = `${rows.childElementCount} of ${launch.calls.length} calls`;
  byId("calls").replaceChildren(rows);
  byId("ticks").replaceChildren(...ticks(extent));
  byId("until-main").textContent = launch.main_us === null ? "Not recorded" : time(launch.main_us);
  for (const [kind, sum] of Object.entries(totals(launch))) byId(`total-${kind}`).textContent = sum ? time(sum) : "–";
}

byId("title").textContent = data.title;
document.title = `${data.title}: launch timeline`;
byId("warnings").append(...data.warnings.map(text => element("li", "", text)));
data.launches.forEach((launch, index) => byId("run").add(new Option(`Run ${index + 1} (process ${launch.process})`)));
byId("run").hidden = data.launches.length < 2;
// It opens on the run whose time until main is the median.
const reached = data.launches.filter(launch => launch.main_us !== null).sort((a, b) => a.main_us - b.main_us);
byId("run").selectedIndex = Math.max(data.launches.indexOf(reached[reached.length >> 1]), 0);
for (const each of data.functions) {
  const median = each.median_us === null ? "no return" : time(each.median_us);
  const cells = [each.name, kindOf(each), leaf(each.image), median, ...[each.self_us, each.least_us, each.most_us].map(time), each.runs];
  byId("ranks").append(element("tr", "", ...cells.map(cell => element("td", "", cell))));
}
for (const id of ["run", "search", "before-main"]) byId(id).oninput = draw;
draw();
