"""The trained models of ../shared/models, on the inputs that come with them."""

import json
from pathlib import Path

from peers import Model
from rows import Row

FOLDERS = sorted(path.parent for path in (Path(__file__).parents[3] / "shared/models").glob("*/case.json"))
ROWS = [
    Row(folder.name, Model(folder.name, lambda folder=folder: folder).contenders(), aim=2)
    for folder in FOLDERS
    if json.loads((folder / "case.json").read_text()).get("trained")
]
