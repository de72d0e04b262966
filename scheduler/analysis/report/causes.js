// What a case opens to.

function timeChart(node, causes) {
  const inPercent = (share) => 100 * share;
  const times = ({ baseline, candidate }) => (baseline == null ? "" : `${figure(baseline)} \u2192 ${figure(candidate)} ms`);
  const color = ({ cause, share }) => (cause === "unknown" ? GREY : share > 0 ? BLUE : PALE);
  const trace = {
    type: "bar", orientation: "h", marker: { color: causes.map(color) },
    x: causes.map((one) => inPercent(one.share)), y: causes.map((_, row) => row),
    error_x: {
      symmetric: false, color: themed("--soft"), thickness: 1.2, width: 4,
      array: causes.map((one) => (one.share_high == null ? NaN : inPercent(one.share_high - one.share))),
      arrayminus: causes.map((one) => (one.share_low == null ? NaN : inPercent(one.share - one.share_low))),
    },
    hovertext: causes.map((one) => `${plain(one.where)}<br>${times(one)}`), hoverinfo: "text",
  };
  const layout = namedRows(causes.map((one) => shortened(one.where)), "where the time went: % of the change");
  plot(node, [trace], { ...layout, height: 70 + 28 * causes.length });
}

function openedCase({ causes, timed, note, diffs, command }) {
  const panel = element("div", { className: "opened" });
  if (causes.lines.length) {
    panel.append(element("div", { className: "table causes" }));
    sortableTable(panel.lastChild, causes)(() => true);
  }
  if (timed.length) {
    panel.append(element("div", { className: "chart" }));
    timeChart(panel.lastChild, timed);
  }
  if (note) panel.append(element("p", {}, note));
  for (const { where, text } of diffs) {
    const lines = text.split("\n").map((line) =>
      element("span", { className: { "+": "added", "-": "removed" }[line[0]] ?? "" }, `${line}\n`));
    panel.append(element("details", {}, element("summary", {}, `What changed in ${where}`), element("pre", {}, ...lines)));
  }
  if (command) panel.append(element("pre", { className: "command" }, command));
  return panel;
}

// The action of a table's line. Its panel is drawn when it is first opened, in a row below its own.
function openBelow(line, rows) {
  return line.opens && ((button) => {
    if (rows.length === 1) {
      const cell = element("td", { colSpan: line.cells.length }, openedCase(line.opens));
      rows.push(element("tr", { className: "below", hidden: true }, cell));
      rows[0].after(rows[1]);
    }
    rows[1].hidden = !rows[1].hidden;
    button.ariaExpanded = !rows[1].hidden;
  });
}
