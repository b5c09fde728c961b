// The page reads whole without this. It adds the search, and keeps the reader's place.
(() => {
  history.pushState = () => {}; // pytest-html would add an entry at each load
  const search = document.querySelector(".lc .search");
  const [input, results] = search.children;
  const sections = [...document.querySelectorAll(".lc main details")];
  const MOST = 20;
  let index;

  const tokens = (text) => text.toLowerCase().replace(/\blayer (\d+)/g, "l$1").match(/[\p{L}\p{N}]+/gu) ?? [];

  function entry(target) {
    const [, study, name] = target.id.match(/^(.*?)--(.*)$/s);
    const { find, also } = target.dataset;
    const words = tokens(`${find || name} ${also ?? ""} ${study}`);
    return { target, label: `${find || name} (${study})`, name: tokens(name).join(" "), words, size: find ? 0 : words.length };
  }

  // Of a node id or a row of cells.csv, the item's own name and its module's.
  function parsed(typed) {
    const [, module, item] = typed.match(/(\w*)\.py::.*?\[(.*)\]/) ?? [];
    const unescaped = item?.replace(/\\(?:x(..)|u(....))/g, (_, x, u) => String.fromCharCode(parseInt(x ?? u, 16)));
    return { asked: tokens(unescaped ?? typed), hints: tokens(module ?? "") };
  }

  function find() {
    index ??= [...document.querySelectorAll(".lc [data-find]")].map(entry);
    const { asked, hints } = parsed(input.value);
    const found = index.filter((each) => asked.every((word) => each.words.some((own) => own.startsWith(word))));
    for (const each of found) {
      const missed = [...asked, ...hints].filter((word) => !each.words.includes(word)).length;
      each.rank = (each.name === asked.join(" ") ? 0 : 1e4) + 100 * missed + each.size;
    }
    const links = found.sort((a, b) => a.rank - b.rank).slice(0, MOST).map((each) => {
      const href = `#${encodeURIComponent(each.target.id)}`;
      return Object.assign(document.createElement("a"), { href, textContent: each.label });
    });
    const rest = found.length > MOST ? `And ${found.length - MOST} more.` : found.length ? "" : "Nothing matches.";
    results.replaceChildren(...(input.value.trim() ? [...links, rest] : []));
  }

  function dismiss() {
    document.querySelector(".lc .menu").open = false;
    results.replaceChildren();
  }

  function reveal(id) {
    let part = document.getElementById(decodeURIComponent(id));
    while ((part = part?.parentElement.closest("details"))) part.open = true;
  }

  search.hidden = false;
  input.addEventListener("input", find);
  input.addEventListener("focus", find);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    results.querySelector("a")?.click();
  });
  addEventListener("keydown", (event) => event.key === "Escape" && dismiss());
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (link) reveal(link.hash.slice(1));
    if (link || !event.target.closest(".bar")) setTimeout(dismiss);
  });

  // A browser that cannot open them by the style sheet would print the sections closed.
  let closed = [];
  addEventListener("beforeprint", () => (closed = sections.filter((each) => !each.open)).forEach((each) => (each.open = true)));
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)));

  const key = `layerclaims ${location.pathname}`;
  addEventListener("pagehide", () => {
    sessionStorage.setItem(key, JSON.stringify([sections.map((each) => each.open), scrollY]));
  });
  addEventListener("DOMContentLoaded", () => {
    for (const link of document.querySelectorAll(".lc [data-image]")) {
      link.download = link.getAttribute("href").split("/").pop(); // so that the page needs no folder beside it
      link.href = document.getElementById(link.dataset.image).getAttribute("href");
    }
    const log = document.getElementById("results-table");
    if (log) document.getElementById("log-table").append(log);
    const [open, y] = JSON.parse(sessionStorage.getItem(key)) ?? [];
    if (performance.getEntriesByType("navigation")[0].type !== "navigate" && open?.length === sections.length) {
      sections.forEach((each, place) => (each.open = open[place]));
      addEventListener("load", () => scrollTo(0, y));
    } else reveal(location.hash.slice(1));
  });
})();
