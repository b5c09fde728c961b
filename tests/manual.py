"""Follow a page of the manual as its reader would, and compare what it prints with what it shows.

A page's code blocks are read in order, and all run in one shell:

- A block with `title="PATH"` is saved as that file, and one with `title="PATH (continued)"` is
  added to the end of it.
- An `sh` block is run. The comment `<!-- fails -->` above it says that its command must fail, and
  `<!-- not run -->` that the tests cannot run it.
- A block with `title="Output"` shows some of what the commands print.
- Any other block is only an illustration.

To try one page with the layerclaims that is installed, run `python tests/manual.py PAGE`.
"""

import os
import re
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

BLOCK = re.compile(
    r'(?:<!-- (?P<note>[^\n]*?) -->\n)?```(?P<language>\w+)(?: title="(?P<title>[^"]*)")?\n'
    r"(?P<body>.*?)```",
    re.DOTALL,
)
NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
DECIMAL = re.compile(r"-?\d+\.\d+")
INTERVAL = re.compile(rf"\[{NUMBER},\s+{NUMBER}\]")
P_VALUE = re.compile(rf"\bp\s+=\s+{NUMBER}")
TOKEN = re.compile(rf"{INTERVAL.pattern}|{P_VALUE.pattern}|{DECIMAL.pattern}|\w+|\S")

# Another CPU rounds a model's logits differently. A mean then changes in its last digits. An
# interval that holds over a grid changes more, because it depends on the skew of every cell, and
# some cells hold little but rounding. With AVX2 in place of AVX-512, the ends in the patching guide
# move by 1.1% of the interval's width, and its p-values by 13%.
VALUE_TOLERANCE = 0.01  # of the value
INTERVAL_TOLERANCE = 0.03  # of the interval's width
P_VALUE_TOLERANCE = 0.25  # of the p-value


def shell_script(page):
    """Turn a page's files and commands into one script, which stops at the first failure."""
    lines = ["set -e"]
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        title, body = block["title"], block["body"]
        if title == "Output" or block["note"] == "not run":
            continue
        if title and title.endswith(" (continued)"):
            lines.append(f"cat >> {title.removesuffix(' (continued)')} <<'END'\n\n{body}END")
        elif title:
            lines.append(f"mkdir -p $(dirname {title})\ncat > {title} <<'END'\n{body}END")
        elif block["note"] == "fails":
            command, _, _ = body.partition("#")
            lines.append(f"if {command.strip()}; then exit 9; fi")
        elif block["language"] == "sh":
            lines.append(body)
    return "\n".join(lines)


def shown_outputs(page):
    """List the pieces of output that a page shows. Within a block, "..." separates two pieces."""
    pieces = []
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        if block["title"] == "Output":
            pieces += [piece.strip() for piece in block["body"].split("...") if piece.strip()]
    return pieces


def tokens_agree(shown, printed):
    """Compare two words, decimals, intervals or p-values, allowing for another CPU's rounding."""
    if INTERVAL.fullmatch(shown) and INTERVAL.fullmatch(printed):
        low, high = map(float, re.findall(NUMBER, shown))
        return numbers_agree(shown, printed, INTERVAL_TOLERANCE * abs(high - low))
    if P_VALUE.fullmatch(shown) and P_VALUE.fullmatch(printed):
        _, _, pvalue = shown.partition("=")
        return numbers_agree(shown, printed, P_VALUE_TOLERANCE * float(pvalue))
    if DECIMAL.fullmatch(shown) and DECIMAL.fullmatch(printed):
        return numbers_agree(shown, printed, VALUE_TOLERANCE * abs(float(shown)))
    return shown == printed


def numbers_agree(shown, printed, tolerance):
    """Say whether the numbers in two tokens differ only by a tolerance, or in their last digit."""
    pairs = zip(re.findall(NUMBER, shown), re.findall(NUMBER, printed), strict=True)
    for shown_number, printed_number in pairs:
        decimals = -Decimal(shown_number).as_tuple().exponent
        # A whole number, as in the list [3, 4], may be a count and not a rounded value.
        last_digit = 10.0**-decimals if decimals else 0
        if abs(float(shown_number) - float(printed_number)) > max(tolerance, 1.5 * last_digit):
            return False
    return True


def is_printed(piece, output):
    """Say whether a piece of text occurs in the output, however its lines are wrapped."""
    shown = TOKEN.findall(piece)
    printed = TOKEN.findall(output)
    for start in range(len(printed) - len(shown) + 1):
        if all(map(tokens_agree, shown, printed[start : start + len(shown)])):
            return True
    return False


def run(command, environment, folder):
    """Run a command with an environment's programs first on the path, and return all it prints."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
    }
    variables["PATH"] = f"{environment}/bin{os.pathsep}{variables['PATH']}"
    process = subprocess.run(
        command,
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-6000:]
    return process.stdout


def follow(page, environment, folder):
    """Run a page in a folder, and return what it prints."""
    return run(["bash", "-c", shell_script(page)], environment, folder)


def missing_outputs(page, output):
    """List what a page shows that its commands did not print."""
    return [piece for piece in shown_outputs(page) if not is_printed(piece, output)]


if __name__ == "__main__":
    page = Path(sys.argv[1]).resolve()
    folder = tempfile.mkdtemp()
    output = follow(page, sys.prefix, folder)
    print(output)
    print(f"The page ran in {folder}.")
    for piece in missing_outputs(page, output):
        print(f"The page shows this, but it was not printed:\n{piece}\n")
