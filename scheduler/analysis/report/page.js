// Fills the page from the data.

const data = JSON.parse(document.getElementById("data").textContent);
const part = (id, selector) => document.querySelector(`#${id} ${selector}`);
const caption = (id, ...lines) => (part(id, "p").textContent = lines.filter(Boolean).join("\n"));
const NO_MATCH = "No case matches the filter.";
const WHOSE = data.verdicts ? "These are the candidate's figures." : "";

// A chart's label for a case: its model, and those words of its setting that others lack.
function labelCases(cases) {
  const wordsOf = (item) => [
    ...item.setting.split(" ").filter((one) => !["performance", "accuracy"].includes(one)),
    ...(item.input_set ? [item.input_set] : []),
  ];
  const shared = (one) => cases.every((item) => wordsOf(item).includes(one));
  const common = cases.length ? wordsOf(cases[0]).filter(shared) : [];
  for (const item of cases) {
    item.label = [item.model, ...wordsOf(item).filter((one) => !common.includes(one))].join(" ");
  }
}

function fillHeadline() {
  const versions = data.verdicts ? [] : data.torch_versions.map((version) => `torch ${version}`);
  const facts = [data.date, ...data.devices, ...versions].filter(Boolean);
  document.getElementById("about").textContent = facts.join(" \u00b7 ");
  const missing = document.getElementById("missing");
  missing.hidden = !data.missing.length;
  missing.textContent = data.missing.join("\n");
  for (const card of data.cards) {
    const large = element("b", { className: card.tone || tone(card.label) }, card.figure);
    document.getElementById("headline").append(element("div", { className: "card" }, large, ` ${card.label}`));
  }
}

// Each of these returns whether the run has anything for its section.
function addTable(id, table, describe, activate) {
  if (!table) return false;
  const show = sortableTable(part(id, ".table"), table, activate);
  onFilter.push((matches) => {
    const count = show(matches);
    caption(id, ...describe(count), !count && table.lines.length && NO_MATCH);
  });
  return table.lines.length > 0;
}

function addChart(id, draw, has) {
  const cases = data.charted.filter(has);
  if (!cases.length) return false;
  onFilter.push((matches) => {
    const shown = cases.filter(matches);
    part(id, ".chart").hidden = !shown.length;
    caption(id, shown.length ? `${draw(part(id, ".chart"), shown)} ${WHOSE}`.trim() : NO_MATCH);
  });
  return true;
}

function addJudged(id, judged) {
  if (judged) addTable(id, judged.table, () => judged.notes, openBelow);
  return Boolean(judged);
}

function addPassed() {
  const table = data.changes?.passed;
  const folded = document.getElementById("passed");
  folded.hidden = !table?.lines.length;
  if (folded.hidden) return;
  const show = sortableTable(part("passed", ".table"), table);
  onFilter.push((matches) => (part("passed", "summary").textContent = `${show(matches)} pass`));
}

const { trends = [], levels, shifts, warnings } = data.history ?? {};

function showTrend(trend) {
  const select = part("trends", "select");
  select.hidden = part("trends", ".chart").hidden = !trend;
  if (!trend) return caption("trends", NO_MATCH);
  select.value = trends.indexOf(trend);
  const words = trendChart(part("trends", ".chart"), trend, data.history);
  caption("trends", [words, ...trend.notes].join(" "), ...warnings.map((one) => `Warning: ${one}`));
}

function chooseTrend(trend) {
  remember({ trend: trend.label });
  showTrend(trend);
}

function addTrends() {
  if (!trends.length) return false;
  const select = part("trends", "select");
  select.onchange = () => chooseTrend(trends[select.value]);
  onFilter.push((matches) => {
    const shifted = new Set(shifts.lines.filter(matches).map((line) => trends[line.trend - 1]));
    const listed = trends.filter((trend) => matches(trend) || shifted.has(trend));
    select.replaceChildren(...listed.map((trend) =>
      element("option", { value: trends.indexOf(trend) }, trend.label + (trend.shifts.length ? " (shifted)" : ""))));
    showTrend(listed.find((trend) => trend.label === state.trend) ?? listed[0]);
  });
  return true;
}

// A line has a list for each thing that is known of its points.
function filtered(curve, matches) {
  const lines = curve.lines.map((line) => {
    const own = (value) => (Array.isArray(value) ? value.filter((_, k) => matches(line.points[k])) : value);
    return Object.fromEntries(Object.entries(line).map(([key, value]) => [key, own(value)]));
  });
  return { ...curve, lines: lines.filter((line) => line.x.length) };
}

function addCurves(id, belongs) {
  const curves = (data.curves ?? []).filter(belongs);
  const [select, chart] = [part(id, "select"), part(id, ".chart")];
  let keeps;
  const show = (curve) => {
    select.hidden = chart.hidden = !curve;
    if (curve) select.value = curves.indexOf(curve);
    caption(id, curve ? curveChart(chart, filtered(curve, keeps)) : NO_MATCH);
  };
  select.onchange = () => {
    remember({ [id]: curves[select.value].label });
    show(curves[select.value]);
  };
  onFilter.push((matches) => {
    keeps = matches;
    const listed = curves.filter((curve) => filtered(curve, matches).lines.length);
    select.replaceChildren(...listed.map((curve) => element("option", { value: curves.indexOf(curve) }, curve.label)));
    show(listed.find((curve) => curve.label === state[id]) ?? listed[0]);
  });
  return curves.length > 0;
}

const openTrend = (line) => () => {
  chooseTrend(trends[line.trend - 1]);
  document.getElementById("trends").scrollIntoView();
};

function addShifts() {
  const describe = (count) => [`${counted(count, "lasting shift")}. Choose one to see its trend.`];
  return addTable("shifts", shifts, describe, openTrend);
}

function addWorkers() {
  if (!data.timeline.length) return false;
  caption("workers", workerChart(part("workers", ".chart"), data.timeline));
  return true;
}

function addSettings() {
  if (!data.settings) return false;
  return sortableTable(part("settings", ".table"), data.settings)(() => true) > 0;
}

function addFailures() {
  const failures = [...data.failures].sort((a, b) => tone(b.status).length - tone(a.status).length);
  for (const failure of failures) {
    const { model, setting, status, reason, log, opens } = failure;
    const outcome = element("span", { className: tone(status) }, status);
    const summary = element("summary", {}, element("b", {}, model), ` ${setting}: `, outcome, ` ${reason.split("\n")[0]}`);
    const texts = [reason, log].filter(Boolean).map((one) => element("pre", {}, one));
    failure.node = element("details", {}, summary, ...(opens ? [openedCase(opens)] : []), ...texts);
    part("failures", ".list").append(failure.node);
  }
  onFilter.push((matches) => {
    for (const failure of failures) failure.node.hidden = !matches(failure);
    caption("failures", `${failures.filter(matches).length} failed, skipped or not run.`);
  });
  return failures.length > 0;
}

labelCases(data.charted);
fillHeadline();
addPassed();
const filled = {
  verdicts: addJudged("verdicts", data.verdicts),
  changes: addJudged("changes", data.changes),
  speedups: addChart("speedups", speedupChart, (item) => item.speedup),
  trends: addTrends(),
  curves: addCurves("curves", (curve) => curve.axis !== "world_size"),
  scaling: addCurves("scaling", (curve) => curve.axis === "world_size"),
  levels: addTable("levels", levels, () => ["Each level is the median of up to three runs. Choose a line to see its trend."], openTrend),
  shifts: addShifts(),
  ranking: addTable("ranking", data.ranking, () => ["Each model's settings, with the fastest first."]),
  variants: addTable("variants", data.alike?.["Backends and variants"], () => ["In brackets is each figure over the first in its line."]),
  releases: addTable("releases", data.alike?.["Side by side"], () => ["The ratio is the last figure over the first."]),
  "cold-start": addChart("cold-start", coldStartChart, (item) => item.cold_start_s),
  compile: addChart("compile", compileChart, (item) => item.compile_s && !item.cold_start_s),
  memory: addChart("memory", memoryChart, (item) => item.peak_memory_bytes),
  workers: addWorkers(),
  settings: addSettings(),
  cases: addTable("cases", data.cases, (count) => [`${count} of ${data.cases.lines.length}. Click a heading to sort. ${WHOSE}`.trim()]),
  suspect: addTable("suspect", data.suspect, () => ["These were measured, but their figures may mislead."]),
  failures: addFailures(),
};
for (const [id, hasContent] of Object.entries(filled)) {
  document.getElementById(id).hidden = !hasContent;
  const link = element("a", { href: `#${id}` }, part(id, "h2").textContent);
  if (hasContent) document.getElementById("links").append(link);
}
// The bar wraps on a narrow screen, and whatever is scrolled to must clear it.
const bar = document.querySelector("nav");
new ResizeObserver(() => (document.documentElement.style.scrollPaddingTop = `${bar.offsetHeight + 8}px`)).observe(bar);
startFilter();
