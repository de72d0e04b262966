// Fills the page from the data, and follows the filter.

const data = JSON.parse(document.getElementById("data").textContent);
const part = (id, selector) => document.querySelector(`#${id} ${selector}`);
const caption = (id, words) => (part(id, "p").textContent = words);
const onFilter = [];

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
  const versions = data.torch_versions.map((version) => `torch ${version}`);
  const facts = [data.date, ...data.devices, ...versions].filter(Boolean);
  document.getElementById("about").textContent = facts.join(" \u00b7 ");
  const missing = document.getElementById("missing");
  missing.hidden = !data.missing.length;
  missing.textContent = ["This run is incomplete.", ...data.missing].join("\n");

  const card = (value, label, className) => {
    const large = element("b", className ? { className } : {}, value);
    document.getElementById("headline").append(element("div", { className: "card" }, large, label));
  };
  const total = (key) => sum(data.settings.map((setting) => setting[key]));
  const skipped = total("skipped") ? `, ${total("skipped")} skipped` : "";
  card(`${total("passed")} of ${total("cases") - total("skipped")}`, `cases passed${skipped}`);
  card(`${total("failed")}`, "failed", total("failed") ? "bad" : "");
  // Settings are never averaged together: the first few get a card, and all a line in their table.
  const timed = data.settings.filter((setting) => setting.geomean_speedup);
  for (const setting of timed.slice(0, 3)) {
    const which = timed.length > 1 ? `, ${setting.setting.replace("performance ", "")}` : "";
    const models = counted(setting.speedup_models, "model");
    card(times(setting.geomean_speedup), `geomean speedup of ${models}${which}`);
  }
  if (timed.length === 1 && timed[0].median_cold_start_s) {
    card(`${figure(timed[0].median_cold_start_s)} s`, "median cold start");
  }
  if (data.changes || data.verdicts.length) {
    const worse = (data.changes?.cases ?? data.verdicts).filter((item) => ["regressed", "broken"].includes(item.verdict));
    card(`${worse.length}`, "regressed or broken since the baseline", worse.length ? "bad" : "good");
  }
}

// Each of these returns whether the run has anything for its section.
function addTable(id, columns, records, describe, onClick) {
  const show = sortableTable(part(id, ".table"), columns, records, onClick);
  onFilter.push((matches) => {
    const shown = records.filter(matches);
    show(shown);
    caption(id, describe(shown.length));
  });
  return records.length > 0;
}

function addChart(id, draw, has) {
  const cases = data.cases.filter(has);
  if (!cases.length) return false;
  onFilter.push((matches) => {
    const shown = cases.filter(matches);
    part(id, ".chart").hidden = !shown.length;
    caption(id, shown.length ? draw(part(id, ".chart"), shown) : "No case matches the filter.");
  });
  return true;
}

function addVerdicts() {
  const change = (key, title) => number(key, title, (ratio, record) => {
    const ends = [record[`${key}_low`], record[`${key}_high`]];
    const interval = ends[0] === ends[1] ? "" : ` (${ends.map((end) => percent(end - 1)).join(" to ")})`;
    return percent(ratio - 1) + interval;
  });
  const columns = [
    text("name", "model"), word("verdict", "verdict"), change("ratio", "step time"),
    number("pairs", "pairs", String), change("cold_start_ratio", "cold start"),
    change("memory_ratio", "memory"), text("setting", "setting"), text("reason", "reason"),
  ];
  const describe = (count) => `The candidate against the baseline, in ${counted(count, "case")}.`;
  return addTable("verdicts", columns, data.verdicts, describe);
}

function addChanges() {
  if (!data.changes) return false;
  const { against, tally, aggregates, warnings, cases } = data.changes;
  const means = aggregates.map(({ setting, metric, change, models }) =>
    `${setting}: ${metric} ${percent(change)} over the ${counted(models, "model")} on both sides.`);
  const lines = [`Against ${against}: ${tally}.`, ...means, ...warnings.map((one) => `Warning: ${one}.`)];
  const columns = [
    text("name", "model"), word("verdict", "verdict"), text("setting", "setting"),
    text("metric", "metric"), number("expected", "expected"), number("actual", "actual"),
    number("change", "change", percent), text("reason", "reason"),
  ];
  addTable("changes", columns, cases, () => lines.join("\n"));
  return true;
}

const trendName = ({ scope, name }) => (scope === "suite" ? `geomean of ${name}` : name);
const largestShift = (trend) => Math.max(0, ...trend.shifts.map((shift) => Math.abs(shift.change)));
const trends = [...data.history.trends].sort((a, b) => largestShift(b) - largestShift(a));

function showTrend(index) {
  part("trends", "select").value = index;
  caption("trends", trendChart(part("trends", ".chart"), trends[index], data.history));
}

function addTrends() {
  if (!trends.length) return false;
  const select = part("trends", "select");
  select.onchange = () => showTrend(+select.value);
  onFilter.push((matches) => {
    select.replaceChildren();
    trends.forEach((trend, value) => {
      const label = `${trendName(trend)}: ${trend.setting}${trend.shifts.length ? " (shifted)" : ""}`;
      if (matches(trend)) select.append(element("option", { value }, label));
    });
    select.hidden = part("trends", ".chart").hidden = !select.length;
    if (select.length) showTrend(+select.value);
    else caption("trends", "No case matches the filter.");
  });
  return true;
}

function addShifts() {
  const shifts = trends.flatMap((trend, at) =>
    trend.shifts.map((shift) => ({ ...shift, name: trendName(trend), at })));
  const columns = [
    text("name", "name"), word("verdict", "verdict"), number("change", "step time", percent),
    text("date", "since"), text("run_before", "last run before"), text("run_after", "first run after"),
    text("torch_before", "torch before"), text("torch_after", "torch after"),
    text("setting", "setting"), text("note", "note"),
  ];
  const describe = (count) => `${counted(count, "lasting shift")}. Click one to see its trend.`;
  return addTable("shifts", columns, shifts, describe, (shift) => {
    showTrend(shift.at);
    document.getElementById("trends").scrollIntoView();
  });
}

function addWorkers() {
  if (!data.timeline.length) return false;
  caption("workers", workerChart(part("workers", ".chart"), data.timeline));
  return true;
}

function addSettings() {
  const columns = [
    text("setting", "setting"), number("cases", "cases"), number("passed", "passed"),
    number("failed", "failed"), number("skipped", "skipped"),
    number("geomean_speedup", "geomean speedup", times),
    number("median_cold_start_s", "median cold start s"),
    number("max_peak_memory_bytes", "max memory MB", megabytes),
  ];
  sortableTable(part("settings", ".table"), columns, data.settings)(data.settings);
  return data.settings.length > 1;
}

function addCases() {
  const columns = [
    text("model", "model"), text("setting", "setting"), word("status", "status"),
    number("batch_size", "batch", String), text("input_set", "inputs"),
    number("speedup", "speedup", speedupText), number("latency_ms", "step ms"),
    number("eager_latency_ms", "eager ms"), number("cold_start_s", "cold s"),
    number("warm_start_s", "warm s"), number("peak_memory_bytes", "memory MB", megabytes),
    number("graph_breaks", "graph breaks", String), text("suspect", "suspect"),
  ];
  const describe = (count) => `${count} of ${data.cases.length}. Click a heading to sort.`;
  return addTable("cases", columns, data.cases, describe);
}

function addFailures() {
  const failures = [...data.failures].sort((a, b) => tone(b.status).length - tone(a.status).length);
  onFilter.push((matches) => {
    const shown = failures.filter(matches);
    caption("failures", `${shown.length} failed, skipped or not run.`);
    part("failures", ".list").replaceChildren(...shown.map(({ model, setting, status, reason, log }) => {
      const outcome = element("span", { className: tone(status) }, status);
      const summary = element("summary", {}, element("b", {}, model), ` ${setting}: `, outcome);
      summary.append(` ${reason.split("\n")[0].slice(0, 200)}`);
      return element("details", {}, summary, ...[reason, log].filter(Boolean).map((one) => element("pre", {}, one)));
    }));
  });
  return failures.length > 0;
}

function applyFilter() {
  const terms = document.getElementById("filter").value.toLowerCase().split(/\s+/);
  const matches = (item) => {
    const words = [item.model, item.name, item.setting, item.status, item.verdict].join(" ");
    return terms.every((term) => words.toLowerCase().includes(term));
  };
  onFilter.forEach((update) => update(matches));
}

labelCases(data.cases);
fillHeadline();
const filled = {
  verdicts: addVerdicts(),
  changes: addChanges(),
  speedups: addChart("speedups", speedupChart, (item) => item.speedup),
  trends: addTrends(),
  shifts: addShifts(),
  "cold-start": addChart("cold-start", coldStartChart, coldStart),
  memory: addChart("memory", memoryChart, (item) => item.peak_memory_bytes),
  workers: addWorkers(),
  settings: addSettings(),
  cases: addCases(),
  failures: addFailures(),
};
for (const [id, hasContent] of Object.entries(filled)) {
  document.getElementById(id).hidden = !hasContent;
  const link = element("a", { href: `#${id}` }, part(id, "h2").textContent);
  if (hasContent) document.getElementById("links").append(link);
}
let typing;
document.getElementById("filter").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(applyFilter, 150);
};
applyFilter();
