// Each chart draws itself, and returns its caption.

const [BLUE, PALE, GREY, RED, GREEN] = ["#3f7fc3", "#8fb5dd", "#a5afbb", "#d9531e", "#14958a"];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const PHASE_COLOURS = [BLUE, "#e0a030", GREEN, "#8a63b8", PALE, "#c76b8f", "#7a8b3a"];
// More names than this cannot be read along an axis.
const NAMED_ROWS = 20;
const STRAGGLER_RATIO = 1.2;
const PAPER_WIDTH = 680;
// Below this width, names go above their rows and a legend below its chart.
const NARROW = 460;

const figure = (value) => (Math.abs(value) >= 1000 ? value.toFixed(0) : `${+value.toPrecision(3)}`);
const percent = (value) => `${value > 0 ? "+" : ""}${(100 * value).toFixed(1)}%`;

// Plotly reads a subset of HTML in labels, links included.
const plain = (value) => `${value}`.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const shortened = (name) => (name.length > 36 ? `${name.slice(0, 17)}\u2026${name.slice(-18)}` : name);
const doubts = (item) => (item.suspect ?? []).map((one) => `<br>suspect: ${plain(one)}`).join("");
const nameAndSetting = (item) => `${plain(item.model)} ${plain(item.input_set ?? "")}<br>${plain(item.setting)}${doubts(item)}`;
const caseLabel = (item) => shortened(item.label) + (item.suspect?.length ? " (suspect)" : "");
const largestFirst = (items, size) => items.filter(size).sort((a, b) => size(b) - size(a));
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Plotly's own resizing loses the height of a chart that is hidden at the time. So the height is
// fixed, and a chart is drawn again whenever it shows at another width.
const drawings = new Map();
const widths = new ResizeObserver((changes) => changes.forEach(({ target }) => fit(target)));
addEventListener("beforeprint", () => drawings.forEach((_, node) => fit(node, PAPER_WIDTH)));
matchMedia("(prefers-color-scheme: dark)").onchange = () => drawings.forEach((drawing, node) => {
  drawing.width = 0;
  fit(node);
});
addEventListener("afterprint", () => drawings.forEach((_, node) => fit(node)));

function fit(node, width = node.clientWidth) {
  const drawing = drawings.get(node);
  if (!width || width === drawing.width) return;
  drawing.width = width;
  const layout = fitted(drawing, width);
  node.style.height = `${layout.height}px`;
  Plotly.react(node, drawing.traces, layout, { displayModeBar: false });
}

function fitted({ traces, layout }, width) {
  const grid = (axis) => ({ ...axis, gridcolor: themed("--grid") });
  const own = { ...layout, width, xaxis: grid(layout.xaxis), yaxis: grid(layout.yaxis) };
  own.font = { ...layout.font, color: themed("--ink") };
  if (width >= NARROW) return own;
  if (layout.showlegend) {
    const room = 20 * traces.length;
    own.legend = { ...layout.legend, orientation: "v", yref: "container", y: 0 };
    own.height += room;
  }
  const names = layout.yaxis.ticktext;
  if (!names) return own;
  own.height += 22 * names.length;
  own.bargap = 0.6;
  own.yaxis = { ...own.yaxis, showticklabels: false, range: [names.length - 0.6, -0.8] };
  own.annotations = names.map((text, row) => ({
    text, xref: "paper", x: 0, xanchor: "left", y: row - 0.2, yanchor: "bottom", showarrow: false, borderpad: 0,
  }));
  return own;
}

function plot(node, traces, layout) {
  const axis = (own) => ({ automargin: true, zeroline: false, exponentformat: "none", ...own });
  const whole = {
    height: 300,
    margin: { l: 10, r: 16, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "closest",
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  node.style.height = `${whole.height}px`;
  drawings.set(node, { traces, layout: whole });
  widths.observe(node);
  fit(node);
}

// Rows go by position, so that two cases with one name stay apart.
function namedRows(names, xTitle, rowHeight = 20) {
  return {
    height: Math.max(200, 100 + rowHeight * names.length),
    xaxis: { title: { text: xTitle } },
    yaxis: {
      tickvals: names.map((_, row) => row),
      ticktext: names.map((name) => `${plain(name)} `),
      range: [names.length - 0.5, -0.5],
      showgrid: false,
    },
  };
}

function bars(name, color, items, length) {
  return {
    type: "bar", orientation: "h", name: plain(name), marker: { color },
    x: items.map(length), y: items.map((_, row) => row), hovertext: items.map(nameAndSetting),
    hovertemplate: "%{hovertext}<br>%{fullData.name}: %{x:.4~g}<extra></extra>",
  };
}

// A suspect figure is a ring.
function markers(suspect, size) {
  const each = (ring, dot) => suspect.map((one) => (one ? ring : dot));
  return { opacity: 1, symbol: each("circle-open", "circle"), size: each(9, size), line: { width: each(2, 0) } };
}

const topOf = (shown, all) =>
  shown.length < all.length ? ` The largest ${shown.length} of ${all.length}; filter for others.` : "";

function speedupChart(node, cases) {
  const ranked = largestFirst(cases, (item) => item.speedup);
  const named = ranked.length <= NAMED_ROWS;
  const [along, across] = named ? ["x", "y"] : ["y", "x"];
  const trace = {
    mode: "markers",
    [along]: ranked.map((item) => item.speedup),
    [across]: ranked.map((_, row) => (named ? row : row + 1)),
    [`error_${along}`]: {
      symmetric: false, color: named ? BLUE : PALE, thickness: 1.2, width: named ? 4 : 0,
      array: ranked.map((item) => (item.speedup_high ?? NaN) - item.speedup),
      arrayminus: ranked.map((item) => item.speedup - (item.speedup_low ?? NaN)),
    },
    marker: {
      ...markers(ranked.map((item) => item.suspect?.length), named ? 8 : 4),
      color: ranked.map((item) => (item.speedup < 1 ? RED : BLUE)),
    },
    hovertext: ranked.map((item) => `${nameAndSetting(item)}<br>${speedupText(item)}`),
    hoverinfo: "text",
  };
  const layout = named
    ? namedRows(ranked.map(caseLabel), "speedup over eager")
    : { xaxis: { title: { text: "cases, by rank" } }, yaxis: { title: { text: "speedup over eager" } } };
  if (named) {
    // The line at 1 stays clear of the names, also where every case is on one side of it.
    const ends = ranked.flatMap((item) => [item.speedup_low, item.speedup, item.speedup_high]);
    const [low, high] = [Math.min, Math.max].map((pick) => pick(1, ...ends.filter(Boolean)));
    const margin = Math.max(0.05 * (high - low), 0.02);
    layout.xaxis.range = [low - margin, high + margin];
  }
  const parity = {
    type: "line", line: { color: GREY, width: 1, dash: "dot" },
    [`${along}0`]: 1, [`${along}1`]: 1, [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1,
  };
  plot(node, [trace], { ...layout, height: Math.max(layout.height ?? 0, 330), shapes: [parity] });
  const slower = ranked.filter((item) => item.speedup < 1).length;
  const intervals = ranked.some((item) => item.speedup_low) ? " Lines are 95% intervals." : "";
  const suspect = ranked.some((item) => item.suspect?.length) ? " Rings are suspect." : "";
  return `${slower} of ${ranked.length} slower than eager.${intervals}${suspect}`;
}

function speedupText({ speedup, speedup_low: low, speedup_high: high }) {
  return `${speedup.toFixed(2)}x` + (low && high ? ` (${low.toFixed(2)}\u2013${high.toFixed(2)})` : "");
}

function compileChart(node, cases) {
  const all = largestFirst(cases, (item) => item.compile_s);
  const shown = all.slice(0, NAMED_ROWS);
  plot(node, [bars("compile s", BLUE, shown, (item) => item.compile_s)], namedRows(shown.map(caseLabel), "compile s"));
  return `As another tool measured it, perhaps on warm caches.${topOf(shown, all)}`;
}

function coldStartChart(node, cases) {
  const coldStart = (item) => item.cold_start_s;
  const all = largestFirst(cases, coldStart);
  const shown = all.slice(0, NAMED_ROWS);
  const phasesOf = (item) => item.compile_phases_s ?? {};
  const phases = [...new Set(shown.flatMap((item) => Object.keys(phasesOf(item))))];
  const traces = phases.map((phase, k) =>
    bars(phase, PHASE_COLOURS[k % PHASE_COLOURS.length], shown, (item) => phasesOf(item)[phase]));
  const rest = (item) => Math.max(0, coldStart(item) - sum(Object.values(phasesOf(item))));
  traces.push(bars(phases.length ? "the rest" : "total", GREY, shown, rest));
  const layout = namedRows(shown.map(caseLabel), "seconds");
  plot(node, traces, { ...layout, barmode: "stack", showlegend: phases.length > 0 });
  return `The first call, by phase where that is known.${topOf(shown, all)}`;
}

function memoryChart(node, cases) {
  const all = largestFirst(cases, (item) => item.peak_memory_bytes);
  const shown = all.slice(0, NAMED_ROWS);
  const size = (key) => (item) => item[key] && item[key] / 1e6;
  const traces = [
    bars("backend", BLUE, shown, size("peak_memory_bytes")),
    bars("eager", GREY, shown, size("eager_peak_memory_bytes")),
  ].filter((trace) => trace.x.some(Boolean));
  plot(node, traces, { ...namedRows(shown.map(caseLabel), "MB"), showlegend: true });
  return `The peak during one step.${topOf(shown, all)}`;
}

function workerChart(node, spans) {
  const ends = new Map();
  for (const { worker, start_s: start, seconds } of spans) {
    ends.set(worker, Math.max(ends.get(worker) ?? 0, start + seconds));
  }
  const workers = [...ends.keys()].sort((a, b) => ends.get(b) - ends.get(a));
  const typical = ends.get(workers[Math.floor(workers.length / 2)]);
  // A case on several devices waits for all of them, so the worker that leads it is not to blame.
  const busy = (worker) => sum(spans.filter((span) => span.worker === worker && !span.is_wide).map((span) => span.seconds));
  const stragglers = workers.filter((worker) => busy(worker) > STRAGGLER_RATIO * typical);
  const [unit, perUnit] = ends.get(workers[0]) > 600 ? ["minutes", 60] : ["seconds", 1];
  const failed = (span) => tone(span.status) === "bad";
  const late = (span) => stragglers.includes(span.worker);
  const kinds = [
    ["case", PALE, (span) => !failed(span) && !late(span)],
    ["case on a straggler", "#e0a030", (span) => !failed(span) && late(span)],
    ["failed", RED, failed],
  ];
  const traces = kinds.map(([name, color, belongs]) => {
    const members = spans.filter(belongs);
    return {
      type: "bar", orientation: "h", name, marker: { color, line: { color: "white", width: 0.5 } },
      base: members.map((span) => span.start_s / perUnit),
      x: members.map((span) => span.seconds / perUnit),
      y: members.map((span) => workers.indexOf(span.worker)), width: 0.75,
      hovertext: members.map((span) => `${plain(span.model)}: ${span.status}, ${figure(span.seconds)} s`),
      hoverinfo: "text",
    };
  });
  const layout = namedRows(workers.map(shortened), `${unit} from the first case`, 24);
  plot(node, traces, { ...layout, barmode: "overlay", showlegend: true });
  const time = (seconds) => `${figure(seconds / perUnit)} ${unit}`;
  if (!stragglers.length) return `No straggler: the last worker finished after ${time(ends.get(workers[0]))}.`;
  const listed = stragglers.map((worker) => `${worker} (${time(ends.get(worker))})`).join(", ");
  return `Stragglers: ${listed}. The median worker finished after ${time(typical)}.`;
}

function trendChart(node, trend, history) {
  const dates = trend.runs.map((run) => history.dates[run]);
  const dated = dates.every(Boolean) && new Set(dates).size === dates.length;
  const x = dated ? dates : trend.runs.map((run) => run + 1);
  // The line breaks where a run lacks the case.
  const follows = (k) => trend.runs[k] === trend.runs[k - 1] + 1;
  const joined = (values) => values.flatMap((value, k) => (k && !follows(k) ? [null, value] : [value]));
  const line = {
    x: joined(x), y: joined(trend.values), mode: "lines+markers", line: { color: BLUE, width: 1.2 },
    marker: markers(joined(trend.runs.map((_, k) => trend.doubts[k])), 4),
    hovertext: joined(trend.runs.map((run, k) => plain(history.runs[run]) + doubts({ suspect: trend.doubts[k] && [trend.doubts[k]] }))),
    hovertemplate: "%{hovertext}<br>%{y} ms<extra></extra>",
  };
  const color = (shift) => (shift.verdict === "improved" ? GREEN : RED);
  // At least a tenth of the level is shown, so that noise looks flat.
  const [low, high] = [Math.min(...trend.values), Math.max(...trend.values)];
  const margin = Math.max(0.08 * (high - low), (low / 10 - (high - low)) / 2);
  // Labels of neighbouring shifts go on different lines.
  const rows = Math.min(3, trend.shifts.length) || 1;
  plot(node, [line], {
    xaxis: dated ? { type: "date" } : { title: { text: "runs, oldest first" }, tickformat: "d", range: [0.5, history.runs.length + 0.5] },
    yaxis: { title: { text: trend.title }, range: [low - margin, high + margin] },
    margin: { l: 10, r: 24, t: 8 + 14 * rows, b: 10 },
    shapes: trend.shifts.map((shift) => ({
      type: "line", x0: x[shift.index], x1: x[shift.index], yref: "paper", y0: 0, y1: 1,
      line: { color: color(shift), width: 1.5, dash: "dash" },
    })),
    annotations: trend.shifts.map((shift, k) => ({
      x: x[shift.index], yref: "paper", y: 1, yanchor: "bottom", yshift: 14 * (k % rows), showarrow: false,
      text: percent(shift.change), font: { color: color(shift) },
    })),
  });
  const suspect = Object.keys(trend.doubts).length;
  return `Over ${counted(trend.values.length, "run")}${suspect ? `, of which ${suspect} suspect (rings)` : ""}.`;
}

function curveChart(node, curve) {
  const scaling = curve.axis === "world_size";
  const values = [...new Set(curve.lines.flatMap((line) => line.x))];
  const numeric = values.every((value) => typeof value === "number");
  const along = (line) => (numeric ? line.x : line.x.map(plain));
  const traces = curve.lines.flatMap((line, k) => {
    const color = PHASE_COLOURS[k % PHASE_COLOURS.length];
    const named = (word) => plain(`${line.name} ${word}`.trim());
    const efficiency = (point) => (line.efficiency?.[point] ? `<br>efficiency ${figure(100 * line.efficiency[point])}%` : "");
    const dotted = (word, y) => ({
      x: along(line), y, name: named(word), mode: "lines", line: { color, width: 1, dash: "dot" }, hoverinfo: "name+y",
    });
    return [
      {
        x: along(line), y: line.y, name: named(line.name ? "" : "measured"), line: { color, width: 1.5 },
        mode: scaling ? "lines+markers+text" : "lines+markers", textposition: "top center", cliponaxis: false,
        text: line.x.map((_, point) => (line.efficiency?.[point] ? `${figure(100 * line.efficiency[point])}%` : "")),
        marker: markers(line.suspect, 6),
        hovertext: line.suspect.map((suspect, point) => named("") + efficiency(point) + doubts({ suspect })),
        hovertemplate: "%{x}: %{y:.4~g}<br>%{hovertext}<extra></extra>",
      },
      ...(line.eager?.some(Boolean) ? [dotted("eager", line.eager)] : []),
      ...(scaling ? [dotted("ideal", line.x.map((size) => (line.y[0] * size) / line.x[0]))] : []),
    ];
  });
  // Sizes usually double.
  const wide = numeric && Math.min(...values) > 0 && Math.max(...values) > 16 * Math.min(...values);
  plot(node, traces, {
    xaxis: { title: { text: plain(curve.axis) }, ...(numeric ? { type: wide ? "log" : "linear", tickvals: values } : { type: "category" }) },
    yaxis: { title: { text: curve.title }, rangemode: "tozero" },
    showlegend: traces.length > 1,
    margin: { l: 10, r: 24, t: 24, b: 10 },
  });
  const suspect = curve.lines.some((line) => line.suspect.some(Boolean)) ? " Rings are suspect." : "";
  return `${scaling ? "All ranks together; the ideal is in proportion to the smallest size, and labels give the efficiency" : counted(values.length, "value")}.${suspect}`;
}
