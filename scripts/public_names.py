"""Print the names that the manual shows, and SINGA's interfaces, as tests/public_names.txt holds them."""

import inspect
import re
import tomllib
from unittest import mock

import click
from python_api import ROOT, modules, own_members, public_bases, public_classes, source_of

import lionet
from lionet import _cli
from lionet._host import settings
from lionet._tools.serve import routes


def _python_lines():
    """The API reference is generated from the same entries, so it shows them all."""
    for module in modules():
        for entry in (*module.entries, *module.results):
            path = f"{module.name}.{entry.name}"
            bases = [base.__name__ for base in public_bases(entry.item)] if entry.kind == "class" else []
            yield f"{entry.kind} {path}{entry.signature}" + (f", derives from {bases[0]}" if bases else "")
            if entry.members and public_classes().get(entry.item, (module, entry))[1] is entry:  # not a second name
                for member in own_members(entry):
                    is_settable = isinstance(member.item, property) and member.item.fset
                    yield f"{member.kind} {path}.{member.name}{member.signature}{', settable' if is_settable else ''}"


def _command_lines():
    context = click.Context(_cli.main)
    commands = {f"lionet {name}": _cli.main.get_command(context, name) for name in _cli.main.list_commands(context)}
    for name, command in {"lionet": _cli.main, **commands}.items():
        yield f"command {name}"
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for place, argument in enumerate(arguments, 1):
            yield from _parameter_lines(f"argument {name} {place}", argument)
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                for flag in (*option.opts, *option.secondary_opts):
                    yield from _parameter_lines(f"flag {name} {flag}", option)


def _parameter_lines(start, parameter):
    facts = parameter.to_info_dict()
    default = facts["default"]
    notes = {
        "takes a value": isinstance(parameter, click.Option) and not parameter.is_flag,
        "repeats": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
        f"default {source_of(default)}": not (
            default is None or default is False or default == () or callable(default)
        ),
    }
    yield ", ".join([start, *(note for note, holds in notes.items() if holds)])
    for choice in facts["type"].get("choices", ()):
        yield f"choice {start.partition(' ')[2]} {choice}"


def _other_names():
    with mock.patch("lionet._http.responses.lingering_close", lambda app: app):
        app = routes.create_app(mock.Mock(), top=1, max_upload=1)
    shown = [route for route in app.routes if not route.path.startswith("/page.")]  # only the web page asks for those
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return {
        "route": [f"{method} {route.path}" for route in shown for method in route.methods - {"HEAD"}],
        "setting": re.findall(r'"(LIONET_\w+)"', inspect.getsource(settings)),
        "extra": project["optional-dependencies"].keys() - {"dev"},
        "model": lionet.zoo.names(),
    }


def lines():
    others = [f"{kind} {name}" for kind, names in _other_names().items() for name in sorted(set(names))]
    return [*_python_lines(), *_command_lines(), *others]


if __name__ == "__main__":
    print(*lines(), sep="\n")
