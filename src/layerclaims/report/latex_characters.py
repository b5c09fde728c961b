r"""Spell any character for pdflatex, in a document that loads no package.

pylatexenc knows a command for most symbols, but many of its commands need a package, and would stop
the compile. So its spelling is used only if it consists of commands that LaTeX itself defines.

A character that cannot be set is shown as its code point, such as [U+4E2D]. The file still holds
the character, for a document that has a font for it and says `\newcommand{\keepunicode}{}`.
"""

import re
import unicodedata

from pylatexenc.latexencode import get_builtin_uni2latex_dict

_PYLATEXENC_SPELLINGS: dict[int, str] = get_builtin_uni2latex_dict()
_COMMAND_NAME = re.compile(r"\\([A-Za-z]+)")

_OUR_SPELLINGS = {
    **{special: f"\\{special}" for special in "#$%&_"},
    # BibTeX counts braces even after a backslash, so "\{" could leave an entry unbalanced.
    "{": r"{\textbraceleft}",
    "}": r"{\textbraceright}",
    "\\": r"{\textbackslash}",
    "^": r"{\textasciicircum}",
    "~": r"{\textasciitilde}",
    # LaTeX's default fonts have other signs in the places of these.
    "<": r"{\textless}",
    ">": r"{\textgreater}",
    "|": r"{\textbar}",
    '"': r"{\ttfamily\symbol{34}}",
    "`": r"{\ttfamily\symbol{18}}",
    # pylatexenc takes these from fonts that a small installation has only as bitmaps.
    "×": r"\ensuremath{\times}",
    "†": r"\ensuremath{\dagger}",
    "‡": r"\ensuremath{\ddagger}",
    "²": r"\ensuremath{^2}",
    "³": r"\ensuremath{^3}",
    "→": r"\ensuremath{\rightarrow}",
    "←": r"\ensuremath{\leftarrow}",
    # The tick is the X of the AMS symbol font, which can be named without its package.
    "✓": r"{\usefont{U}{msa}{m}{n}X}",
    "✗": r"\ensuremath{\times}",
}
_TEXT_COMMANDS = """
    AE IJ L O OE ae i ij l o oe ss textbullet textcelsius textcent textcopyright textdegree textdiv
    textdownarrow textellipsis textemdash textendash texteuro textexclamdown textlnot textmu
    textnumero textohm textonehalf textonequarter textonesuperior textordfeminine textordmasculine
    textparagraph textperiodcentered textperthousand textquestiondown textquotedblleft
    textquotedblright textquoteleft textquoteright textregistered textsection textsterling
    textthreequarters texttrademark textuparrow textvisiblespace textwon textyen
"""
_MATH_COMMANDS = """
    Delta Gamma Lambda Omega Phi Pi Psi Sigma Theta Upsilon Xi alpha beta chi delta epsilon eta
    gamma iota kappa lambda mu nu omega phi pi psi rho sigma tau theta upsilon varepsilon varphi
    varpi varrho varsigma vartheta xi zeta
    Downarrow Leftarrow Leftrightarrow Longleftarrow Longleftrightarrow Longrightarrow Rightarrow
    Uparrow leftrightarrow longleftarrow longleftrightarrow longmapsto longrightarrow mapsto nearrow
    nwarrow searrow swarrow updownarrow
    Vert aleph angle approx bigcap bigcup bullet cap cdot cdots circ cong cup ell equiv exists
    forall geq gg hbar in infty int langle lceil leq lfloor ll mid mp nabla neq ni not notin odot
    ominus oplus otimes parallel partial perp pm prec preceq prod propto rangle rceil rfloor sim
    simeq sqrt star subset subseteq succ succeq sum supset supseteq top vdash vee wedge
    ensuremath mathbf mathit mathsf mathtt
"""
# These exist only in the font encoding T1, to which LaTeX can switch without a package.
_T1_COMMANDS = """
    DH DJ NG TH dh dj guillemotleft guillemotright guilsinglleft guilsinglright ng quotedblbase
    quotesinglbase th
"""
_IN_T1 = r"\fontencoding{T1}\selectfont"
_BLACKBOARD_LETTER = re.compile(r"\\ensuremath\{\\mathbb\{([A-Z])\}\}")

# For each combining mark above a letter, its command in text and its command in mathematics.
_ACCENTS_ABOVE = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030b": ("H", None),
    "\u030c": ("v", "check"),
}
_ACCENTS_BELOW = {"\u0323": "d", "\u0326": "textcommabelow", "\u0327": "c", "\u0331": "b"}
_OGONEK = "\u0328"


def characters_of(text: str) -> list[str]:
    """Split a text into characters as a reader sees them, each with the accents that follow it."""
    characters: list[str] = []
    for code_point in unicodedata.normalize("NFC", text):
        if characters and unicodedata.combining(code_point):
            characters[-1] += code_point
        else:
            characters.append(code_point)
    return characters


def code_points(character: str) -> str:
    """Write what is printed in place of a character that cannot be set, such as "[U+4E2D]"."""
    return "".join(f"[U+{ord(code_point):04X}]" for code_point in character)


def spelling_or_code(character: str) -> str:
    """Return the LaTeX that prints a character, or else that prints its code point."""
    fallback = rf"{{\ifdefined\keepunicode {character}\else{code_points(character)}\fi}}"
    return spelling(character) or fallback


def spelling(character: str) -> str | None:
    """Return the LaTeX that prints one of the `characters_of` a text, or None if there is none.

    An accented letter is always in braces, which is how BibTeX recognises it as one letter.
    """
    if character in _OUR_SPELLINGS:
        return _OUR_SPELLINGS[character]
    base, *marks = list(unicodedata.normalize("NFD", character))
    if marks and base.isalpha():
        return _accented(base, marks)
    if len(character) > 1:
        return None
    return character if character.isascii() else _symbol(character)


def _symbol(character: str) -> str | None:
    """Return pylatexenc's spelling of a character, if it works without a package."""
    latex = _PYLATEXENC_SPELLINGS.get(ord(character))
    if not latex:
        return None
    blackboard = _BLACKBOARD_LETTER.fullmatch(latex)
    if blackboard:
        return rf"{{\usefont{{U}}{{msb}}{{m}}{{n}}{blackboard[1]}}}"

    commands = set(_COMMAND_NAME.findall(latex))
    if commands <= set(_TEXT_COMMANDS.split()):
        return f"{{{latex}}}"
    if commands <= set(_T1_COMMANDS.split()):
        return f"{{{_IN_T1}{latex}}}"
    if commands <= set(_MATH_COMMANDS.split()):
        return latex if "ensuremath" in commands else rf"\ensuremath{{{latex}}}"
    return None


def _accented(letter: str, marks: list[str]) -> str | None:
    """Put accents on a letter, such as the circumflex and then the tilde of "ễ"."""
    latex = spelling(letter)
    if latex is None:
        return None
    marks_above = [mark for mark in marks if mark in _ACCENTS_ABOVE]
    if marks_above and letter in "ij":
        latex = f"\\{letter}"  # The accent takes the place of the dot.

    for position, mark in enumerate(marks_above):
        text_accent, math_accent = _ACCENTS_ABOVE[mark]
        # A text accent fits only on a plain letter. A mathematical one fits on anything.
        if position == 0 and letter.isascii():
            latex = f"\\{text_accent}{{{latex}}}"
        elif math_accent:
            latex = rf"\ensuremath{{\{math_accent}{{\mbox{{{latex}}}}}}}"
        else:
            return None

    for mark in marks:
        if mark == _OGONEK:
            latex = rf"{_IN_T1}\k{{{latex}}}"
        elif mark in _ACCENTS_BELOW:
            latex = f"\\{_ACCENTS_BELOW[mark]}{{{latex}}}"
        elif mark not in _ACCENTS_ABOVE:
            return None
    return f"{{{latex}}}"
