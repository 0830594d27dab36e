"""Write the API reference in docs/api/ from the docstrings."""

import re
import textwrap

from python_api import ROOT, SINGA, modules, own_members, public_bases, public_classes

FOLDER = ROOT / "docs" / "api"
NOTICE = "<!-- `make docs` writes this page from the docstrings. -->"
_ESCAPES = str.maketrans({"*": r"\*", "]": r"\]", "<": "&lt;"})
_CODE_OR_MARKUP = re.compile(r"`[^`]*`|^ {4}.*$|(?P<markup>\*+(?=[^\s*])|<(?=[\w/])|\](?=\())", re.MULTILINE)


def documented_modules():
    """SINGA's names are only listed, since SINGA documents them."""
    return [module for module in modules() if not module.name.startswith(SINGA)]


def described_members(entry):
    """The members that need a docstring, and the special methods and overrides that have one."""
    inherited = {member.name for base in public_bases(entry.item) for member in public_classes()[base][1].members}
    return [
        member
        for member in own_members(entry)
        if member.kind != "attribute" and (member.doc or not (member.name.startswith("__") or member.name in inherited))
    ]


def undocumented():
    """The public names that lack a docstring."""
    for module in documented_modules():
        if not module.doc:
            yield module.name
        for entry in (*module.entries, *module.results):
            if entry.kind in ("class", "function") and not entry.doc:
                yield f"{module.name}.{entry.name}"
            if entry.kind == "class":
                yield from (
                    f"{module.name}.{entry.name}.{each.name}" for each in described_members(entry) if not each.doc
                )


def pages():
    """The text of each page, by the name of its file."""
    blocks = {_file(module.name): _module_page(module) for module in documented_modules()}
    blocks |= {"README.md": _index(), _file(SINGA): _singa_page()}
    # MkDocs takes a page's title from its heading only if nothing comes before that.
    return {name: "\n\n".join(filter(None, [title, NOTICE, *rest])) + "\n" for name, (title, *rest) in blocks.items()}


def _file(module):
    return f"{module.removeprefix('lionet.')}.md"


def _markdown(doc):
    """Outside code, what Markdown would take for emphasis, a tag or a link is meant as it stands."""
    return _CODE_OR_MARKUP.sub(lambda found: found[0].translate(_ESCAPES) if found["markup"] else found[0], doc)


def _listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120)


def _index():
    listed = [*documented_modules(), next(module for module in modules() if module.name == SINGA)]
    summaries = {module.name: " ".join(module.doc.partition("\n\n")[0].split()) for module in listed}
    rows = [f"| [`{name}`]({_file(name)}) | {_markdown(summary)} |" for name, summary in summaries.items()]
    yield "# API reference"
    yield (
        "These are Lionet's public names. Anything else is internal, and may change in any release.\n"
        "The package carries its type annotations, so an editor shows the type of each argument."
    )
    yield "\n".join(["| Module | Contents |", "|---|---|", *rows])


def _module_page(module):
    yield f"# `{module.name}`"
    yield _markdown(module.doc)
    if inner := [entry.item.__name__ for entry in module.entries if entry.kind == "module"]:
        yield "Modules: " + ", ".join(f"[`{name}`]({_file(name)})" for name in inner)
    if values := [entry.name for entry in module.entries if entry.kind == "value"]:
        yield f"Values: {_listed(values)}"
    sections = {
        "Classes": [entry for entry in module.entries if entry.kind == "class"],
        "Functions": [entry for entry in module.entries if entry.kind == "function"],
        "Returned objects (their classes cannot be imported)": module.results,
    }
    for title, entries in sections.items():
        if entries:
            yield f"## {title}"
            for entry in entries:
                yield from _section(entry)


def _section(entry):
    yield f"### `{entry.name}`"
    yield _described(entry) if entry.signature else _markdown(entry.doc)
    if entry.kind != "class":
        return
    facts = []
    if bases := public_bases(entry.item):
        module, base = public_classes()[bases[0]]
        facts.append(f"Derives from [`{base.name}`]({_file(module.name)}#{base.name.lower()}).")
    if attributes := [member.name for member in own_members(entry) if member.kind == "attribute"]:
        facts.append(f"Attributes: {_listed(attributes)}.")
    yield " ".join(facts)
    yield "\n\n".join(
        "- " + textwrap.indent(_described(member), "    ").lstrip() for member in described_members(entry)
    )


def _described(entry):
    return f"`{entry.name}{entry.signature}`: {_markdown(entry.doc)}"


def _singa_page():
    yield f"# `{SINGA}`"
    yield "These names have Apache SINGA's signatures and meanings, apart from [the differences](../singa.md)."
    for module in modules():
        names = [entry.name for entry in module.entries if entry.kind != "module"]
        if module.name.startswith(SINGA) and names:
            yield f"## `{module.name}`"
            yield _listed(names)


if __name__ == "__main__":
    written = pages()
    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.md"):
        old.unlink()
    for name, text in written.items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
    for name in undocumented():
        print(f"{name} has no docstring")
