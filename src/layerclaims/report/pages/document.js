// The page can be read in full without this script. It adds the search, opens the folded sections
// that a link or the printer needs, and keeps the reader's place when the page is reloaded.
(() => {
  const MAX_RESULTS = 20;
  const STORAGE_KEY = `layerclaims ${location.pathname}`;

  const search = document.querySelector(".lc .search");
  const searchInput = search.querySelector("input");
  const searchResults = search.querySelector("div");
  const sections = [...document.querySelectorAll(".lc main details")];

  // pytest-html would add an entry to the browser's history each time the page loads.
  history.pushState = () => {};

  // The search ---------------------------------------------------------------------------------

  let searchIndex = null; // It is built on first use, since a page can have thousands of cells.

  // Split text into lower-case words. "layer 6" becomes "l6", as it is in a pytest id.
  function splitWords(text) {
    const normalised = text.toLowerCase().replace(/\blayer (\d+)/g, "l$1");
    return normalised.match(/[\p{L}\p{N}]+/gu) ?? [];
  }

  // Describe an element that has `data-find`. Its id is "STUDY--NAME". A cell leaves that attribute
  // empty, as its name says everything, and anything else gives its label there.
  function indexEntry(element) {
    const [, study, name] = element.id.match(/^(.*?)--(.*)$/s);
    const label = element.dataset.find || name;
    const words = splitWords(`${label} ${element.dataset.also ?? ""} ${study}`);
    return {
      id: element.id,
      label: `${label} (${study})`,
      name: splitWords(name).join(" "),
      words,
      isCell: !element.dataset.find,
    };
  }

  // pytest writes a character beyond ASCII as \xe9 or \u03b1 in an id.
  function unescapePytestId(id) {
    return id.replace(/\\(?:x(..)|u(....))/g, (_, twoDigits, fourDigits) =>
      String.fromCharCode(parseInt(twoDigits ?? fourDigits, 16)),
    );
  }

  // Find the words that a result must have, and those that only improve its rank. If the text holds
  // a pytest id, as a row of cells.csv does, those are the words in its brackets and its module's.
  function parseQuery(text) {
    const pytestId = text.match(/(?<module>\w*)\.py::.*?\[(?<name>.*)\]/);
    if (!pytestId) {
      return { required: splitWords(text), preferred: [] };
    }
    return {
      required: splitWords(unescapePytestId(pytestId.groups.name)),
      preferred: splitWords(pytestId.groups.module),
    };
  }

  function matches(entry, query) {
    return query.required.every((prefix) => entry.words.some((word) => word.startsWith(prefix)));
  }

  // Cells come after all else, and a cell with a short name before a longer one. Other entries go by
  // how early they have the query's first word, so a model comes before a caption that mentions it.
  function tieBreaker(entry, query) {
    if (entry.isCell) return entry.words.length;
    const position = entry.words.findIndex((word) => word.startsWith(query.required[0]));
    return position / 1000;
  }

  // Lower is better: an exact name first, and then the entries that have the most words in full.
  function rank(entry, query) {
    const isExact = entry.name === query.required.join(" ");
    const queryWords = [...query.required, ...query.preferred];
    const missedWords = queryWords.filter((word) => !entry.words.includes(word));
    return (isExact ? 0 : 10000) + 100 * missedWords.length + tieBreaker(entry, query);
  }

  function linkTo(entry) {
    const link = document.createElement("a");
    link.href = `#${encodeURIComponent(entry.id)}`;
    link.textContent = entry.label;
    return link;
  }

  function showResults() {
    searchResults.replaceChildren();
    if (!searchInput.value.trim()) return;

    searchIndex ??= [...document.querySelectorAll(".lc [data-find]")].map(indexEntry);
    const query = parseQuery(searchInput.value);
    const results = searchIndex
      .filter((entry) => matches(entry, query))
      .map((entry) => ({ entry, rank: rank(entry, query) }))
      .sort((first, second) => first.rank - second.rank);

    for (const result of results.slice(0, MAX_RESULTS)) {
      searchResults.append(linkTo(result.entry));
    }
    if (results.length === 0) {
      searchResults.append("Nothing matches.");
    } else if (results.length > MAX_RESULTS) {
      searchResults.append(`And ${results.length - MAX_RESULTS} more.`);
    }
  }

  search.hidden = false;
  searchInput.addEventListener("input", showResults);
  searchInput.addEventListener("focus", showResults);
  searchInput.addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      event.preventDefault();
      searchResults.querySelector("a")?.click();
    }
  });

  // Links and menus ----------------------------------------------------------------------------

  function closeMenus() {
    document.querySelector(".lc .menu").open = false;
    searchResults.replaceChildren();
  }

  // Open every folded section around the element that a hash, such as "#depth--middle", names.
  function openSectionsAround(hash) {
    const target = document.getElementById(decodeURIComponent(hash.slice(1)));
    let section = target?.parentElement.closest("details");
    while (section) {
      section.open = true;
      section = section.parentElement.closest("details");
    }
  }

  addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeMenus();
  });

  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (link) openSectionsAround(link.hash);
    // Wait until the click is over, so that a link in a menu is followed before it is removed.
    if (link || !event.target.closest(".bar")) setTimeout(closeMenus);
  });

  // Printing -----------------------------------------------------------------------------------

  // The style sheet opens the folded sections for print, but not every browser obeys it.
  let openedForPrint = [];

  addEventListener("beforeprint", () => {
    openedForPrint = sections.filter((section) => !section.open);
    for (const section of openedForPrint) section.open = true;
  });

  addEventListener("afterprint", () => {
    for (const section of openedForPrint) section.open = false;
  });

  // Loading and leaving ------------------------------------------------------------------------

  // Point each figure's download at the copy inside the page, which then needs no folder beside it.
  function embedFigureDownloads() {
    for (const link of document.querySelectorAll(".lc [data-image]")) {
      const storedImage = document.getElementById(link.dataset.image);
      link.download = link.getAttribute("href").split("/").pop();
      link.href = storedImage.getAttribute("href");
    }
  }

  function foldPytestLog() {
    const log = document.getElementById("results-table");
    if (log) document.getElementById("log-table").append(log);
  }

  function savePlace() {
    const place = { openSections: sections.map((section) => section.open), scrollY };
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(place));
  }

  // After a reload or the back button, return to the saved place. Otherwise follow the address.
  function restorePlace() {
    const place = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    const isFreshVisit = performance.getEntriesByType("navigation")[0].type === "navigate";
    // A later run may have written a page with other sections at the same address.
    const hasSameSections = place?.openSections?.length === sections.length;
    if (isFreshVisit || !hasSameSections) {
      openSectionsAround(location.hash);
      return;
    }
    sections.forEach((section, index) => {
      section.open = place.openSections[index];
    });
    addEventListener("load", () => scrollTo(0, place.scrollY));
  }

  addEventListener("pagehide", savePlace);
  addEventListener("DOMContentLoaded", () => {
    embedFigureDownloads();
    foldPytestLog();
    restorePlace();
  });
})();
