// The search engine reads a leading hyphen as "leave this word out", so a search for a flag such
// as --claims-gate would find nothing. Replace such hyphens by non-breaking ones, which look the
// same, and which the `separator` in mkdocs.yml discards.
document.addEventListener(
  "input",
  ({ target: field }) => {
    if (!field.matches("[data-md-component=search-query]")) return;
    const query = field.value.replace(/(?<=(^|\s)[-\u2011]*)-/g, "\u2011");
    if (query === field.value) return;
    const caret = field.selectionStart;
    field.value = query;
    field.setSelectionRange(caret, caret);
  },
  { capture: true },
);
