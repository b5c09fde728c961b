"""Pack the layerclaims that is running into a wheel, for a project's CI to install.

layerclaims is not on PyPI, and CI may be unable to reach whatever it was installed from: a clone on
a laptop, a private Git URL, or a file that is long gone. The running package is always at hand, and
is exactly the code that made the project's fixtures. A wheel of pure Python is only a zip file of
the package and its metadata, so making one needs no build tool and no network.

The format is described at https://packaging.python.org/specifications/binary-distribution-format/.
"""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution, version
from pathlib import Path

from layerclaims._files import replacing

_PACKAGE_FOLDER = Path(__file__).parent.parent
# The bundled studies take 50 MB, and only `layerclaims init --from` reads them.
_OMITTED_FOLDERS = {"bundled", "__pycache__"}
# The installed metadata has other files too. One is direct_url.json, which may hold a private URL.
_COPIED_METADATA = ("METADATA", "entry_points.txt", "licenses/LICENSE")
_WHEEL_HEADERS = (
    "Wheel-Version: 1.0\nGenerator: layerclaims\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def file_name() -> str:
    """Return the name that pip requires the wheel to have."""
    return f"layerclaims-{version('layerclaims')}-py3-none-any.whl"


def write(path: Path) -> None:
    """Write the wheel. It holds no dates, so packing the same code again gives Git no change."""
    installed = distribution("layerclaims")
    metadata_folder = f"layerclaims-{installed.version}.dist-info"
    contents = _package_files()
    for name in _COPIED_METADATA:
        text = installed.read_text(name)
        if text is not None:
            contents[f"{metadata_folder}/{name}"] = text.encode()
    contents[f"{metadata_folder}/WHEEL"] = _WHEEL_HEADERS.encode()
    listing_name = f"{metadata_folder}/RECORD"
    contents[listing_name] = _listing(contents, listing_name).encode()

    with replacing(path) as partial_path, zipfile.ZipFile(partial_path, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # Its date is 1 January 1980.
            entry.external_attr = 0o644 << 16  # These are the file's permissions.
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def _package_files() -> dict[str, bytes]:
    """Read the package's files, and return the content of each by its name in the wheel."""
    contents = {}
    for path in sorted(_PACKAGE_FOLDER.rglob("*")):
        parts = path.relative_to(_PACKAGE_FOLDER).parts
        is_hidden = any(part.startswith(".") for part in parts)  # as an editor's files may be
        if _OMITTED_FOLDERS.isdisjoint(parts) and not is_hidden and path.is_file():
            contents["/".join(["layerclaims", *parts])] = path.read_bytes()
    return contents


def _listing(contents: dict[str, bytes], listing_name: str) -> str:
    """Make the text of the wheel's RECORD file, which has the digest and size of each other one."""
    lines = []
    for name, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        lines.append(f"{name},sha256={digest.decode()},{len(content)}\n")
    lines.append(f"{listing_name},,\n")
    return "".join(lines)
