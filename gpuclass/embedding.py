"""Puts a text cell's pictures inside its text, so that they show in a notebook that travels alone.

Jupyter's own way, an attachment, would be tidier, but Colab does not show those.
"""

import re
from base64 import b64encode
from pathlib import Path
from urllib.parse import unquote

from nbformat import NotebookNode

from gpulab.core import course_folder

PICTURE = re.compile(r"""(!\[(?:[^\[\]]|\[[^\[\]]*\])*\]\(|<img\s[^>]*?\bsrc=["'])([^\s"')]{1,1000})(?=[\s"')])""")
TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}  # that every viewer admits
MAX_BYTES = 2**21


def embed_pictures(cell: NotebookNode, lesson: Path) -> None:
    attached = cell.get("attachments", {})

    def address(link: str) -> str:
        if link.startswith("attachment:"):
            kinds = attached.get(unquote(link.removeprefix("attachment:")), {})
            shown = (kind for kind in kinds if kind.removeprefix("image/") in TYPES.values())
            return next((f"data:{kind};base64,{''.join(kinds[kind].split())}" for kind in shown), link)
        # An instructor's version of one of our lessons still shows our diagrams.
        for file in (folder / unquote(link) for folder in (lesson.parent, course_folder())):
            if ":" not in link and file.suffix.lower() in TYPES and file.is_file() and file.stat().st_size <= MAX_BYTES:
                return f"data:image/{TYPES[file.suffix.lower()]};base64,{b64encode(file.read_bytes()).decode()}"
        return link

    cell.source = PICTURE.sub(lambda found: found[1] + address(found[2]), cell.source)
    if "attachment:" not in cell.source:
        cell.pop("attachments", None)
