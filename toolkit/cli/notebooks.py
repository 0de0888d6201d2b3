"""Copy the notebooks and the manual into a folder.

A file that is already there is left as it is, so your edits are safe.
"""

import argparse
import shutil
from pathlib import Path

# The two folders stand beside `toolkit`, in a checkout and in an installed package alike.
SOURCE = Path(__file__).parents[2]
PATTERNS = ("notebooks/*.ipynb", "notebooks/*.csv", "notebooks/*.yaml", "docs/**/*.md", "docs/images/*.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("diptych-course"), help="default: diptych-course")


def run(options: argparse.Namespace) -> int:
    files = [path.relative_to(SOURCE) for pattern in PATTERNS for path in SOURCE.glob(pattern)]
    new = [path for path in files if not (options.folder / path).exists()]
    for path in new:
        (options.folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SOURCE / path, options.folder / path)
    kept = f", and kept {len(files) - len(new)} that were there" if new != files else ""
    print(f"Copied {len(new)} files{kept}. Start with {options.folder / 'notebooks' / '01_quickstart.ipynb'}.")
    return 0
