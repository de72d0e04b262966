// Elements and sortable tables. Data only ever enters the page as text.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const BAD = /^(failed|crashed|timeout|oom|accuracy_failed|not_run|broken|differs|regressed|missing|did not run|without a)\b/;
const tone = (words) => (words.startsWith("improved") ? "good" : BAD.test(words) ? "bad" : "");
// A column with a longer cell than this holds sentences, or names that must break somewhere.
const WIDE_CELL = 40;
// Paper is too narrow to keep such a word in one piece.
const LONG_WORD = /\S{16}/;

// A cell may wrap between a figure, its interval and its level, but not inside one.
const pieces = (content) => content.split(/([[(][-+\d][^\])]{0,24}[\])]|at [\d.]+%)/)
  .map((piece, k) => (k % 2 ? element("span", { className: "interval" }, piece) : piece));

// Figures come before words, and what was not measured goes last, whichever the direction.
function compareCells(a, b, sign) {
  const rank = (value) => (value == null ? 2 : typeof value === "number" ? 0 : 1);
  if (rank(a) !== rank(b) || a == null) return rank(a) - rank(b);
  return sign * (rank(a) ? `${a}`.localeCompare(b, "en", { numeric: true }) : a - b);
}

// Returns a function that shows the lines that match, and counts them. A row is built once, so that
// what is open stays open. `activate` gives a line its action, if it has one.
function sortableTable(container, { titles, lines, outcomes }, activate = () => null) {
  const kinds = titles.map((_, k) => {
    if (lines.some((line) => typeof line.order[k] === "number")) return "number";
    if (lines.some((line) => line.cells[k].length > WIDE_CELL)) return "wide";
    if (titles[k] === "setting" || (titles[k] === "cause" && titles.includes("verdict"))) return "";
    return lines.some((line) => LONG_WORD.test(line.cells[k])) ? "whole long-word" : "whole";
  });
  // It stays in sight while the rest of a wide table scrolls.
  const named = titles.findIndex((title) => ["name", "model"].includes(title));
  if (named >= 0) kinds[named] += " name";
  const body = element("tbody");
  const rows = new Map();
  let shown = [];
  let order = null;

  function build(line) {
    const cells = line.cells.map((content, k) => {
      const outcome = outcomes.includes(titles[k]);
      return element("td", { className: `${kinds[k]} ${outcome ? tone(content) : ""}` }, ...pieces(content));
    });
    const row = element("tr", line.suspect ? { className: "suspect", title: line.suspect.join("\n") } : {}, ...cells);
    const own = [row];
    const action = activate(line, own);
    if (action) {
      // The button takes the keyboard's focus, and its click reaches the row.
      const name = cells[titles.indexOf("name")];
      const button = element("button", {}, name.textContent);
      name.replaceChildren(button);
      if (line.opens) button.ariaExpanded = false;
      row.classList.add("clickable");
      row.onclick = () => action(button);
    }
    return own;
  }

  function draw() {
    const byColumn = (a, b) => compareCells(a.order[order.k], b.order[order.k], order.sign);
    body.replaceChildren();
    for (const line of order ? [...shown].sort(byColumn) : shown) {
      if (!rows.has(line)) rows.set(line, build(line));
      body.append(...rows.get(line));
    }
  }

  // Smaller type comes before a scroll bar, which hides the last columns.
  function tighten() {
    container.classList.remove("tight");
    container.classList.toggle("tight", container.scrollWidth > container.clientWidth);
  }

  const headings = titles.map((title, k) => {
    const heading = element("th", { className: kinds[k], scope: "col" }, element("button", {}, title));
    heading.onclick = () => {
      order = { k, sign: order?.k === k ? -order.sign : 1 };
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = order.sign > 0 ? "ascending" : "descending";
      draw();
      container.scrollTop = 0;
    };
    return heading;
  });
  container.append(element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body));
  addEventListener("resize", tighten);
  return (matches) => {
    shown = lines.filter(matches);
    draw();
    container.hidden = !shown.length;
    tighten();
    return shown.length;
  };
}
