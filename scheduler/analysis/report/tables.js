// Elements and sortable tables. Data only ever enters the page as text.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const figure = (value) => (Math.abs(value) >= 1000 ? value.toFixed(0) : `${+value.toPrecision(3)}`);
const percent = (value) => `${value > 0 ? "+" : ""}${(100 * value).toFixed(1)}%`;
const times = (value) => `${value.toFixed(2)}x`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const megabytes = (bytes) => figure(bytes / 1e6);

const FINE = ["ok", "pass", "skipped", "new", "inconclusive", "incomparable"];
const tone = (word) => (word === "improved" ? "good" : FINE.includes(word) ? "" : "bad");

const text = (key, title) => ({ key, title, show: String });
const word = (key, title) => ({ key, title, show: String, tone });
const number = (key, title, show = figure) => ({ key, title, show, numeric: true });

// Returns a function that shows the records that it is given, in the order last asked for.
function sortableTable(container, allColumns, allRecords, onClick) {
  const columns = allColumns.filter(({ key }) => allRecords.some((record) => record[key] != null));
  const body = element("tbody");
  let shown = [];
  let order = null;

  function compare(first, second) {
    const [a, b] = [first[order.key], second[order.key]];
    // What was not measured goes last, whichever the direction.
    if (a == null || b == null) return (a == null) - (b == null);
    const difference = order.numeric ? a - b : `${a}`.localeCompare(b, "en", { numeric: true });
    return order.sign * difference;
  }

  function cell(column, record) {
    const value = record[column.key];
    const content = value == null ? "-" : column.show(value, record);
    const className = column.numeric ? "number" : (column.tone?.(value) ?? "");
    return element("td", { className, title: content.length > 40 ? content : "" }, content);
  }

  function show(records) {
    shown = records;
    body.replaceChildren();
    for (const record of order ? [...records].sort(compare) : records) {
      const cells = columns.map((column) => cell(column, record));
      body.append(element("tr", { onclick: () => onClick?.(record) }, ...cells));
    }
  }

  const headings = columns.map((column) => {
    const button = element("button", {}, column.title);
    const heading = element("th", { className: column.numeric ? "number" : "" }, button);
    heading.onclick = () => {
      order = { ...column, sign: order?.key === column.key ? -order.sign : 1 };
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      show(shown);
    };
    return heading;
  });
  const head = element("thead", {}, element("tr", {}, ...headings));
  container.append(element("table", { className: onClick ? "clickable" : "" }, head, body));
  return show;
}
