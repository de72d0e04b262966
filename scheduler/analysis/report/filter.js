// The filter, and what the page remembers for the browser's Back button.

const filterBox = document.getElementById("filter");
const onFilter = [];

// The browser would put the controls back, but not what they had drawn. So they are kept here.
const state = { filter: "", trend: null, ...history.state };
function remember(change) {
  history.replaceState(Object.assign(state, change), "");
}
addEventListener("popstate", ({ state: kept }) => {
  // Following a link makes an entry with nothing kept, and the page then stays as it is.
  if (!kept) return remember({});
  Object.keys(state).forEach((key) => delete state[key]);
  filterBox.value = Object.assign(state, kept).filter;
  applyFilter();
});

// Every term must hold. One in quotes is a whole word or name, and a minus turns it round.
function parseFilter(typed) {
  const tests = [...typed.toLowerCase().matchAll(/(-?)(?:"([^"]*)("?)|(\S+))/g)]
    .map(([, minus, quoted, closed, bare]) => ({ minus, closed, term: quoted ?? bare }))
    .filter(({ term }) => term && term !== "-")
    .map(({ minus, closed, term }) => {
      const finds = (word) => (closed ? word.toLowerCase() === term : word.toLowerCase().includes(term));
      return (words) => words.some(finds) !== Boolean(minus);
    });
  return (item) => tests.every((test) => test(item.words));
}

function applyFilter() {
  const matches = parseFilter(state.filter);
  onFilter.forEach((update) => update(matches));
}

function startFilter() {
  let typing;
  filterBox.value = state.filter;
  remember({});
  filterBox.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      remember({ filter: filterBox.value });
      applyFilter();
    }, 150);
  };
  applyFilter();
}
