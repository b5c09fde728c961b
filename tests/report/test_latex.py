"""Tables and citations compile in a plain article, fit its page, and lose nothing.

The judges are pdflatex, BibTeX and pdftotext, so no expected value comes from our own layout.
"""

import re
import unicodedata

import pytest
from latex_checks import compiled, needs_latex

from layerclaims import Table
from layerclaims.report.escaping import as_latex
from layerclaims.report.paper import bibtex_entry
from layerclaims.report.tables import table_files

pytestmark = needs_latex

SPECIALS = r"""[a] *b 50% & $x_1$ \input{a} }{ # ~ ^^M --- <b> | "q" `!` '' \\ \par"""
SCRIPTS = "Łąka Żółć Nguyễn Ștefan Þór αβγ άλφα ℝ ≤ Привет 中文 مرحبا 🙂👍🏽 x\u0302 a\u0489"
LONG_ID = "an-organisation-with-a-long-name/Meta-Llama-3.1-405B-Instruct-FP8_step_143000"
STUDY_COLUMNS = ["Claim", "Criterion", "Models", "Value [95% CI]", "Cells", "Verdict", "Status"]
VALUE = "-0.000123 [-0.000456, -0.000078], p = 0.0012"


def claim_rows(count, statement="A claim.", model="gpt2"):
    """Make rows of a study's table, in which every fifth row starts a claim."""
    rows = []
    for number in range(count):
        heading = [statement, "CI above 0"] if number % 5 == 0 else ["", ""]
        rows.append([*heading, model, VALUE, f"R{number}R", "not supported", "post hoc"])
    return rows


TWELVE_MODELS = [f"SmolLM2-{size}M-Instruct" for size in range(100, 112)]
TABLES = {
    "long-names": Table(STUDY_COLUMNS, claim_rows(30, LONG_ID * 3, f"{LONG_ID}, a part " * 2), "C"),
    "wide-letters": Table(STUDY_COLUMNS, claim_rows(10, "W" * 300, "Wm%" * 40), "M" * 200),
    "many-rows": Table(STUDY_COLUMNS, claim_rows(600, "A long statement of a claim. " * 6), "C"),
    "taller-than-a-page": Table(
        STUDY_COLUMNS, claim_rows(2, "中" * 700, "文" * 150), "word " * 300
    ),
    "scripts": Table(STUDY_COLUMNS, claim_rows(6, SCRIPTS, SCRIPTS), SCRIPTS),
    "specials": Table(
        [SPECIALS] * 3, [[SPECIALS] * 3, ["[a]", "R0R", "*"], ["*", "", ""]], SPECIALS
    ),
    "twelve-models": Table(
        ["Source", "Result", *TWELVE_MODELS],
        [["Wang et al. (2022)", f"R{row}R", *["✓ -0.35, p = 0.095 †"] * 12] for row in range(20)],
        "Result by model.",
    ),
    "forty-columns": Table(
        ["Row", *(f"layer {layer}" for layer in range(40))],
        [[f"R{row}R", *[-0.125] * 40] for row in range(3)],
        "By layer.",
    ),
    "no-rows": Table(["Head", "Effect"], [], "Nothing."),
}


def write_table(folder, name, table, credit=""):
    (folder / f"{name}.tex").write_text(table_files(name, table, credit)[f"tables/{name}.tex"])
    return rf"\input{{{name}}}"


@pytest.mark.parametrize("name", TABLES)
def test_a_table_fits_and_prints_every_row(tmp_path, name):
    table = TABLES[name]
    article = compiled(tmp_path, write_table(tmp_path, name, table, "By a lab."))
    assert article.complaints == []
    assert set(re.findall(r"R\d+R", article.letters)) == set(re.findall(r"R\d+R", str(table.rows)))
    assert article.letters.count("notsupported") == str(table.rows).count("not supported")
    assert "By a lab." in article.text


@pytest.mark.parametrize(
    ("options", "preamble"),
    [("12pt", r"\usepackage{hyperref}"), ("twocolumn", "")],
)
def test_all_the_tables_fit_in_other_articles(tmp_path, options, preamble):
    body = "".join(write_table(tmp_path, name, table) for name, table in TABLES.items())
    assert compiled(tmp_path, body, options=options, preamble=preamble).complaints == []


def test_a_wide_table_keeps_every_column_and_one_number(tmp_path):
    body = write_table(tmp_path, "wide", TABLES["twelve-models"])
    body += write_table(tmp_path, "next", TABLES["no-rows"])
    article = compiled(tmp_path, body)
    assert all(model in article.letters for model in TWELVE_MODELS)
    assert article.text.count("−0.35") == 12 * 20
    assert "Table 1, continued." in article.text
    assert "Table 2: Nothing." in article.text


def test_a_ranked_table_of_effects_is_one_float_with_one_line_in_a_row():
    columns = ["Rank", "Source", "Effect", "95% interval", "Restored", "p"]
    rows = [[rank, "head 10.11", -1.234, "[-1.567, -0.987]", 0.123, 0.001] for rank in range(25)]
    files = table_files("ranked", Table(columns, rows, "The strongest heads."))
    assert files["tables/ranked.tex"].count(r"\begin{table*}") == 1
    assert r"\parbox" not in files["tables/ranked.tex"]
    assert all("Computed with layerclaims" in text for text in files.values())


def test_latexs_special_characters_are_printed_as_they_are(tmp_path):
    text = r"50% & #1 \input{a} }{ --- <b> | αβ ≤"
    assert compiled(tmp_path, as_latex(text)).letters == text.replace(" ", "")


def test_a_character_without_a_font_is_shown_by_its_code(tmp_path):
    body = write_table(tmp_path, "codes", Table(["Word"], [["Я中🙂"]], "Caption"))
    assert "[U+042F][U+4E2D][U+1F642]" in compiled(tmp_path, body).letters
    assert "% pdflatex has no font for some" in (tmp_path / "codes.tex").read_text()

    # A document that can set the characters gets them, and not their codes.
    preamble = r"\newcommand{\keepunicode}{}"
    for code, name in (("042F", "Ya"), ("4E2D", "Zhong"), ("1F642", "Smile")):
        preamble += rf"\DeclareUnicodeCharacter{{{code}}}{{{name}}}"
    assert "YaZhongSmile" in compiled(tmp_path, body, preamble=preamble).letters


def test_polish_and_mathematical_letters_need_no_code():
    assert "U+" not in as_latex("ąćęłńóśźż ĄĘŁ ñ ő ș ễ ß þ ℝ ℕ α Ω ά ∝ ≥ ✓")


def test_no_character_stops_the_compile_or_takes_no_space(tmp_path):
    lines = []
    for code in [*range(0x21, 0x3000), *range(0xFB00, 0xFB10), *range(0x1D400, 0x1D800)]:
        if unicodedata.category(chr(code))[0] in "LNPS":
            latex = as_latex(chr(code))
            lines.append(rf"\sbox0{{{latex}}}\ifdim\wd0=0pt Lost {code:X}. \fi")
    assert compiled(tmp_path, "\n".join([*lines, "Done"])).text == "Done"


def printed_reference(folder, authors, title="A title", style="abbrv"):
    """Return the reference that BibTeX and LaTeX print, with its accents on their letters."""
    (folder / "citation.bib").write_text(bibtex_entry("key", authors, title, "2026", "A note"))
    article = compiled(folder, "", style=style)
    assert article.complaints == []
    return unicodedata.normalize("NFC", article.text.partition("] ")[2])


def test_bibtex_abbreviates_people_and_keeps_institutions_whole(tmp_path):
    authors = [
        "José Muñoz",
        "Müller, Édith",
        "Ludwig van Beethoven",
        "Centre for Brains, Minds and Machines",
        "Allen Institute",
        "Johnson AND Johnson",
        "The layerclaims developers",
    ]
    assert printed_reference(tmp_path, authors) == (
        "J. Muñoz, É. Müller, L. van Beethoven, Centre for Brains, Minds and Machines, Allen "
        "Institute, Johnson AND Johnson, and The layerclaims developers. A title, 2026. A note."
    )


@pytest.mark.parametrize("style", ["plain", "apalike"])
def test_bibtex_takes_any_name_and_title(tmp_path, style):
    authors = ["Łukasz Dąbrowski", "Иван Петров", "李 明", "R&D {lab", "a, b, c, d", SPECIALS]
    reference = printed_reference(tmp_path, authors, "% Of GPT-2 } " + SCRIPTS, style)
    assert "R&D {lab, a, b, c, d," in reference
    assert "% Of GPT-2 }" in reference
    assert "[U+674E] [U+660E]" in reference


def test_a_citation_without_authors_gives_no_warning(tmp_path):
    assert printed_reference(tmp_path, []) == "A title, 2026. A note."
