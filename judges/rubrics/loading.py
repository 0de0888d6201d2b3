"""Rubrics in YAML files, the shipped ones among them."""

import dataclasses
import os
import re
from pathlib import Path

from ...toolkit.core import InputError
from ...toolkit.files.settings import read_settings
from ...toolkit.files.text import FilePath
from ...toolkit.files.values import shown
from .rubric import Rubric

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_rubric(source: FilePath) -> Rubric:
    """Return a shipped rubric by name, or the one in a YAML or JSON file, whose keys are `Rubric`'s arguments.

    Shipped: "same_action", "correctness", "instruction_following", "degenerate_output" and "pairwise_preference".
    """
    if isinstance(source, str) and source in SHIPPED:
        source = SHIPPED[source]
    elif not isinstance(source, str | os.PathLike) or (
        re.fullmatch(r"[\w -]*", str(source)) and not Path(source).is_file()
    ):
        raise InputError(f"No rubric {shown(source)}. Pass a YAML file's path, or one of {list(SHIPPED)}.")
    if (whole := read_settings(source)) is None or not whole.is_mapping:
        raise InputError(f"{source} holds no rubric. Write keys such as 'text:' and 'schema:'.")
    whole.fields([field.name for field in dataclasses.fields(Rubric)], "a rubric")
    try:
        return Rubric(**{"text": None, "name": Path(source).stem, **whole.value})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
