"""public_names.txt holds what users are promised. Nothing in it may go or change, and nothing is public without it."""

import ast
import inspect
from pathlib import Path

import public_names
import pytest
from support import public_keys

LIST = Path(__file__).with_name("public_names.txt")
Argument = inspect.Parameter
BY_POSITION = (Argument.POSITIONAL_ONLY, Argument.POSITIONAL_OR_KEYWORD)
GATHERING = (Argument.VAR_POSITIONAL, Argument.VAR_KEYWORD)


def arguments_of(line):
    """Those of a line's signature, with the defaults as text."""
    found = ast.parse(f"def f({line.partition('(')[2]}: pass").body[0].args
    placed = [(each, Argument.POSITIONAL_ONLY) for each in found.posonlyargs]
    placed += [(each, Argument.POSITIONAL_OR_KEYWORD) for each in found.args]
    named = [(each, Argument.KEYWORD_ONLY) for each in found.kwonlyargs]
    defaults = [None] * (len(placed) - len(found.defaults)) + found.defaults + found.kw_defaults
    arguments = [
        Argument(each.arg, kind, default=ast.unparse(default) if default else Argument.empty)
        for (each, kind), default in zip(placed + named, defaults, strict=True)
    ]
    gathering = zip((found.vararg, found.kwarg), GATHERING, strict=True)
    return arguments + [Argument(each.arg, kind) for each, kind in gathering if each]


def keeps(old, new):
    """Whether each call that the signature in the old line took still means the same in the new one."""
    before, after = arguments_of(old), arguments_of(new)
    heirs = []
    for place, argument in enumerate(before):
        if argument.kind in GATHERING:
            candidates = [each for each in after if each.kind is argument.kind]
        elif argument.kind in BY_POSITION:
            candidates = [each for each in after[place : place + 1] if each.kind in BY_POSITION]
        else:
            candidates = after
        if argument.kind in (Argument.POSITIONAL_OR_KEYWORD, Argument.KEYWORD_ONLY):
            takes_name = (Argument.POSITIONAL_OR_KEYWORD, Argument.KEYWORD_ONLY)
            candidates = [each for each in candidates if each.name == argument.name and each.kind in takes_name]
        if not candidates or argument.default not in (Argument.empty, candidates[0].default):
            return False
        heirs += candidates
    added = [each for each in after if each not in heirs and each.kind not in GATHERING]
    gathers_by_position = any(each.kind is Argument.VAR_POSITIONAL for each in before)
    return not any(each.default is each.empty or (gathers_by_position and each.kind in BY_POSITION) for each in added)


def broken(promised, present):
    """The promised lines that are gone, and whose signatures have not merely been extended."""
    signatures = {line.partition("(")[0]: line for line in present if line.endswith(")")}
    gone = sorted(set(promised) - set(present))
    heirs = {line: signatures.get(line.partition("(")[0]) for line in gone}
    return [line for line, heir in heirs.items() if not heir or ("(" in line and not keeps(line, heir))]


def newly_required(promised, present):
    """The flags and arguments without which a promised command no longer runs."""
    commands = tuple(f"{line.removeprefix('command ')} " for line in promised if line.startswith("command lionet "))
    added = sorted(set(present) - set(promised))
    return [line for line in added if "required" in line.split(", ") and line.partition(" ")[2].startswith(commands)]


def test_the_public_names_are_those_in_the_list():
    promised, present = LIST.read_text(encoding="utf-8").splitlines(), public_names.lines()
    if lost := broken(promised, present):
        pytest.fail("\n  ".join(["These are promised to users for good, so they cannot go or change:", *lost]))
    if required := newly_required(promised, present):
        pytest.fail("\n  ".join(["Users' scripts lack these, so they cannot be required:", *required]))
    if added := sorted(set(present) - set(promised)):
        advice = (
            "These would be promised for good. Make them private, or add them with\n"
            "`python scripts/public_names.py > tests/public_names.txt`:"
        )
        pytest.fail("\n  ".join([advice, *added]))


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("(x)", "(x, y=1)", True),
        ("(x)", "(x=0, *, y=(1, 2))", True),
        ("(x, *, y=1)", "(x, y=1)", True),
        ("(x, /)", "(y)", True),
        ("(*xs, **_)", "(*inputs, y=1, **options)", True),
        ("", "(x)", True),
        ("(x)", "(y)", False),
        ("(x)", "(x, y)", False),
        ("(x)", "(x, /)", False),
        ("(x, y)", "(y, x)", False),
        ("(x, y=1)", "(x)", False),
        ("(x, y=1)", "(x, y)", False),
        ("(x, y=1)", "(x, y=2)", False),
        ("(x, y=1)", "(x, *, y=1)", False),
        ("(x, y=1)", "(x, z=0, y=1)", False),
        ("(*xs)", "(y=1, *xs)", False),
        ("(x, **options)", "(x)", False),
    ],
)
def test_a_signature_may_only_be_extended(old, new, is_kept):
    assert broken([f"class f{old}"], [f"class f{new}"]) == ([] if is_kept else [f"class f{old}"])


def test_a_name_may_not_go():
    promised = ["function f(x)", "flag lionet train --lr, takes a value"]
    assert broken(promised, ["function g(x)", "flag lionet train --lr"]) == sorted(promised)


def test_only_a_new_command_may_require_something_new():
    promised = ["command lionet", "command lionet eval", "argument lionet eval 1, required"]
    harmless = ["flag lionet eval --top, takes a value", "command lionet fold", "argument lionet fold 1, required"]
    harmful = ["argument lionet eval 2, required", "flag lionet eval --out, takes a value, required"]
    assert newly_required(promised, promised + harmless + harmful) == harmful


@pytest.mark.parametrize(
    ("answer", "fits"),
    [
        ({"error": "no image"}, True),
        ({"predictions": [{"index": 0, "label": "cat", "probability": 1}]}, True),
        ({"predictions": [{"index": 0, "label": "cat"}]}, False),
        ({"predictions": [{"index": 0, "label": "cat", "probability": 1, "logit": 3}]}, False),
        ({"predictions": {}}, False),
        ({"error": {"message": "no image"}}, False),
    ],
)
def test_a_key_may_neither_go_nor_come_unlisted(answer, fits):
    assert public_keys.fits(answer, public_keys.SHAPES["POST /predict"]) == fits
