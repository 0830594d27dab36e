"""MkDocs hooks that bring the files outside docs/ into the site, so that the same links work there and on GitHub."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = {  # a file's path in the repository, and in the site
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "SECURITY.md": "security.md",
    "examples/README.md": "examples.md",
    "examples/imagenet/README.md": "imagenet.md",
    "LICENSE": "license.txt",
    "src/lionet/_data/fashion-mnist-slice/LICENSE": "fashion-mnist-license.txt",
}
_SOURCES = {uri: path for path, uri in OUTSIDE.items()}
_CODE_OR_LINK = re.compile(r"(?P<ticks>`+).*?(?P=ticks)|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)


def on_files(files, config):
    for path, uri in OUTSIDE.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, page, **_):
    """Turn each link from a path in the repository into one in the site. MkDocs reports those that it lacks."""
    uri = page.file.src_uri
    folder = posixpath.dirname(_SOURCES.get(uri, f"docs/{uri}"))

    def relink(found):
        if not found["path"]:
            return found[0]
        path = posixpath.normpath(posixpath.join(folder, found["path"]))
        target = OUTSIDE.get(path) or posixpath.relpath(path, "docs")
        return "](" + posixpath.relpath(target, posixpath.dirname(uri) or ".")

    return _CODE_OR_LINK.sub(relink, markdown)
