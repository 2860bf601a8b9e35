"""Finds the packages that a failure's text mentions."""

import re
from collections.abc import Sequence

# Distributions whose import names differ from their distribution names.
_IMPORT_NAMES = {
    "attrs": ("attr",),
    "beautifulsoup4": ("bs4",),
    "numpy": ("np",),
    "opencv-python": ("cv2",),
    "opencv-python-headless": ("cv2",),
    "pillow": ("PIL",),
    "protobuf": ("google.protobuf",),
    "pyjwt": ("jwt",),
    "pyopenssl": ("OpenSSL",),
    "pytest": ("_pytest",),
    "pyyaml": ("yaml",),
    "pyzmq": ("zmq",),
    "scikit-image": ("skimage",),
    "scikit-learn": ("sklearn",),
    "setuptools": ("pkg_resources", "distutils"),
}


def compute_mention_rank(package: str, texts: Sequence[str]) -> int:
    """Return the index of the first of `texts` that names `package` or its module, or `len(texts)`."""
    names = {package, package.removeprefix("python-"), *_IMPORT_NAMES.get(package, ())}
    spellings = "|".join(re.escape(name).replace(r"\-", "[-_./]") for name in sorted(names))
    # After a dot, the name is an attribute or a file extension, as in "setup.py" and "ci.yaml".
    pattern = re.compile(rf"(?<![\w-])(?<![\w>]\.)(?:{spellings})(?!\w|-[a-z])", re.IGNORECASE)
    return find_first_match_index(pattern, texts)


def find_first_match_index(pattern: re.Pattern[str], texts: Sequence[str]) -> int:
    """Return the index of the first of `texts` that contains `pattern`, or `len(texts)`."""
    for index, text in enumerate(texts):
        if pattern.search(text):
            return index
    return len(texts)
