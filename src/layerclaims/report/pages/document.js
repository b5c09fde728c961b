// The page reads whole without this. It adds the search, and keeps the reader's place.
(() => {
  history.pushState = () => {}; // pytest-html would add an entry at each load
  const search = document.querySelector(".lc .search");
  const [input, results] = search.children;
  const sections = [...document.querySelectorAll(".lc main details")];
  const MOST = 20;
  let index;

  function entry(target) {
    const [, study, name] = target.id.match(/^(.*?)--(.*)$/s);
    const label = target.dataset.find || name;
    return { target, label: `${label} (${study})`, words: label.toLowerCase(), rank: target.dataset.find ? 1 : 2 };
  }

  function find() {
    index ??= [...document.querySelectorAll(".lc [data-find]")].map(entry);
    const typed = input.value.trim().toLowerCase();
    const asked = typed.match(/::.*?\[(.*)\]/)?.[1] ?? typed; // of a whole node id, the part in brackets
    const found = index.filter((each) => asked.split(/\s+/).every((word) => each.words.includes(word)));
    const rank = (each) => (`${each.words}:`.startsWith(`${asked}:`) ? 0 : each.rank);
    const links = found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST).map((each) => {
      const href = `#${encodeURIComponent(each.target.id)}`;
      return Object.assign(document.createElement("a"), { href, textContent: each.label });
    });
    const rest = found.length > MOST ? `And ${found.length - MOST} more.` : found.length ? "" : "Nothing matches.";
    results.replaceChildren(...(asked ? [...links, rest] : []));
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
  addEventListener("keydown", (event) => event.key === "Escape" && results.replaceChildren());
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (link) reveal(link.hash.slice(1));
    if (link || !event.target.closest(".bar")) {
      document.querySelector(".lc .menu").open = false;
      setTimeout(() => results.replaceChildren());
    }
  });

  const key = `layerclaims ${location.pathname}`;
  addEventListener("pagehide", () => {
    sessionStorage.setItem(key, JSON.stringify([sections.map((each) => each.open), scrollY]));
  });
  addEventListener("DOMContentLoaded", () => {
    const log = document.getElementById("results-table");
    if (log) document.getElementById("log-table").append(log);
    const [open, y] = JSON.parse(sessionStorage.getItem(key)) ?? [];
    if (performance.getEntriesByType("navigation")[0].type !== "navigate" && open?.length === sections.length) {
      sections.forEach((each, place) => (each.open = open[place]));
      addEventListener("load", () => scrollTo(0, y));
    } else reveal(location.hash.slice(1));
  });
})();
