"""Running from a checkout, whose folder hides the installed package that holds the compiled module.

The checkout's Python may use that module only if it was compiled from the checkout's own C++. As a script, this prints
the digest of those sources, which the build installs beside the module.
"""

import hashlib
import importlib.machinery
import pkgutil
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SOURCES = "csrc/**/*.*", "python/*.*"


def sources_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in _ROOT.glob(pattern)):
        if path.suffix in (".h", ".cpp", ".cu", ".cuh"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def search_path(package_path: list[str]) -> list[str]:
    """The package's folders. Raises ImportError in a checkout whose C++ has changed since it was compiled."""
    if not (_ROOT / "csrc/include/yolort").is_dir():
        return package_path
    folders = list(pkgutil.extend_path(package_path, "yolort"))
    compiled = importlib.machinery.PathFinder.find_spec("_C", folders)
    if compiled and compiled.origin:
        stamp = Path(compiled.origin).with_name("sources.sha256")
        if not stamp.is_file() or stamp.read_text().strip() != sources_digest():
            raise ImportError(
                f"{compiled.origin} was compiled from other C++ than {_ROOT} has. Run: pip install {_ROOT}"
            )
    return folders


if __name__ == "__main__":
    print(sources_digest())
