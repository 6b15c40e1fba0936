"""Makes a command's parser and help from its function's signature and docstring, and from the shipped configs."""

from __future__ import annotations

import argparse
import functools
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Mapping

from brainbundles.core.catalog import CONFIGS, VERSION, shipped
from brainbundles.core.files import read_json
from brainbundles.core.settings import PATHS, SCAN_FLAGS

Command = Callable[..., None]
# The settings whose values are never read as Python, which would make a number of "2023_01" and a tuple of "a,b".
TEXT_SETTINGS = (*PATHS, *SCAN_FLAGS, "init")
_Formatter = functools.partial(argparse.RawDescriptionHelpFormatter, max_help_position=32)


@functools.cache
def shipped_defaults(config: str) -> dict[str, list[object]]:
    """Return each id of a config, with its value in each shipped bundle that has it."""
    defaults: dict[str, list[object]] = {}
    for bundle in shipped().values():
        for name, value in read_json(bundle / "configs" / config).items():
            defaults.setdefault(name, []).append(value)
    return defaults


def _default(values: list[object]) -> str:
    """Say nothing of a default that is settled only at run time. The docstring describes it."""
    first = values[0]
    if any(value != first for value in values):
        return " (default: the bundle's own)"
    if first is None or first is False or isinstance(first, dict) or str(first).startswith(("$", "@")):
        return ""
    return f" (default: {first if isinstance(first, str) else json.dumps(first)})"


def _entries(section: str) -> dict[str, str]:
    return {name: " ".join(text.split()) for name, text in re.findall(r"(?m)^ {4}(\w+): (.*(?:\n {8}.*)*)", section)}


class Usage:
    """What a command takes. Its docstring has the sections `Args`, `Settings of <config>` and `Example`."""

    def __init__(self, name: str, command: Command) -> None:
        every = inspect.signature(command).parameters.values()
        self.name = name
        self.parameters = {each.name: each for each in every if each.kind != each.VAR_KEYWORD}
        self.takes_settings = len(self.parameters) < len(every)
        self.description, *parts = re.split(r"(?m)^(Args|Settings of \S+|Example):$", inspect.getdoc(command) or "")
        self.sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.example = textwrap.dedent(self.sections["Example"]).strip()
        self.short = {name[0]: name for name in reversed(self.parameters) if name[0] != "h"}
        self.short |= {"o": "output_dir"} if self.takes_settings else {}

    def _is_a(self, flag: str, kind: str) -> bool:
        return bool(re.search(rf"\b{kind}\b", str(self.parameters[flag].annotation)))

    def is_switch(self, flag: str) -> bool:
        if flag in self.parameters:
            return self._is_a(flag, "bool")
        return any(isinstance(value, bool) for config in CONFIGS for value in shipped_defaults(config).get(flag, []))

    def is_text(self, flag: str) -> bool:
        return self._is_a(flag, "str") if flag in self.parameters else flag in TEXT_SETTINGS

    def is_repeated(self, flag: str) -> bool:
        each = self.parameters.get(flag)
        return each is not None and (each.kind == each.VAR_POSITIONAL or self._is_a(flag, "list"))

    def _add_flag(self, group: argparse._ActionsContainer, flag: str, text: str) -> None:
        names = [f"-{flag[0]}"] * (self.short.get(flag[0]) == flag) + [f"--{flag}"]
        nargs, metavar = ("?", "BOOL") if self.is_switch(flag) else (None, flag.rpartition("_")[2].upper())
        action = "append" if self.is_repeated(flag) else "store"
        group.add_argument(*names, dest=flag, action=action, help=text.replace("%", "%%"), nargs=nargs, metavar=metavar)

    def parser(self, others: set[str]) -> argparse.ArgumentParser:
        """Return a parser that takes every argument as a flag, and the `others` too. It leaves all values as text."""
        parser = argparse.ArgumentParser(
            f"brainbundles {self.name}",
            description=self.description,
            epilog=f"example:\n{textwrap.indent(self.example, '  ')}",
            formatter_class=_Formatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        texts, needed = _entries(self.sections.get("Args", "")), []
        for name, each in self.parameters.items():
            if each.default is not each.empty:
                self._add_flag(parser, name, texts[name] + _default([each.default]))
            elif each.kind == each.KEYWORD_ONLY:
                needed.append(f"--{name} {name.rpartition('_')[2].upper()}")
                self._add_flag(parser, name, texts[name])
            else:
                needed.append(name.upper() + "..." * (each.kind == each.VAR_POSITIONAL))
                parser.add_argument(name.upper(), nargs="?", help=texts[name])
                self._add_flag(parser, name, argparse.SUPPRESS)
        parser.usage = " ".join(["%(prog)s", *needed, "[options]"])
        others = others - self.parameters.keys()
        for title, section in self.sections.items():
            if (config := title.removeprefix("Settings of ")) != title:
                group = parser.add_argument_group(f"settings of {config}")
                for name, text in _entries(section).items():
                    self._add_flag(group, name, text + _default(shipped_defaults(config)[name]))
                    others.discard(name)
        for name in others:
            self._add_flag(parser, name, argparse.SUPPRESS)
        return parser


def main_parser(commands: Mapping[str, Command]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "brainbundles",
        description="Brain-tumour MRI models as MONAI bundles. Research software, not a medical device.",
        epilog="Start with 'brainbundles demo'. 'brainbundles COMMAND --help' gives its options and an example.",
        formatter_class=_Formatter,
    )
    parser.add_argument("--version", action="version", version=f"brainbundles {VERSION}")
    group = parser.add_subparsers(title="commands", metavar="COMMAND", prog="brainbundles")
    for name, command in commands.items():
        group.add_parser(name, help=(inspect.getdoc(command) or "").partition("\n")[0])
    return parser
