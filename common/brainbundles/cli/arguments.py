"""Turns the words after a command's name into a call of its function."""

from __future__ import annotations

import re
from pathlib import Path

from brainbundles.cli.usage import Usage
from brainbundles.core.catalog import find_bundle
from brainbundles.core.errors import BundleError, unknown

Flags = list[tuple[str, str]]
_TRUTH = {"": True, "true": True, "false": False}


def _is_value(word: str, of_switch: bool) -> bool:
    if of_switch:
        return word.lower() in ("true", "false") or (word in ("0", "1") and not Path(word).exists())
    return not word.startswith("--")


def _split(usage: Usage, words: list[str]) -> tuple[list[str], Flags]:
    """Pair each flag with its value. argparse would give a switch the path after it, and knows no config's ids."""
    loose: list[str] = []
    flags: Flags = []
    while words:
        word, *words = words
        if word == "--":
            return loose + words, flags
        if not re.match("--?[a-zA-Z]", word):
            loose.append(word)
            continue
        flag, equals, value = word.lstrip("-").partition("=")
        flag = usage.short.get(flag, flag.replace("-", "_"))
        if flag not in usage.parameters and not usage.takes_settings:
            raise unknown("flag", flag, usage.parameters)
        if not equals and words and _is_value(words[0], usage.is_switch(flag)):
            value, *words = words
        if usage.is_text(flag) and not value:
            raise BundleError(f"--{flag} needs a value after it.")
        flags.append((flag, value))
    return loose, flags


def _names_a_bundle(word: str) -> bool:
    try:
        return bool(find_bundle(word))
    except BundleError:
        return False


def _named(usage: Usage, loose: list[str], given: set[str]) -> Flags:
    """Give the words without a flag to the parameters that no flag has set, in their order."""
    free = [each for name, each in usage.parameters.items() if name not in given and each.kind != each.KEYWORD_ONLY]
    names = [each.name for each in free]
    if usage.name == "predict" and "bundle" not in given and any(map(_names_a_bundle, loose[len(names) :][:1])):
        names += [name for name in ("bundle", "output_dir") if name not in given]  # predict INPUT BUNDLE OUTPUT_DIR
    elif free and free[-1].kind == free[-1].VAR_POSITIONAL:
        names += names[-1:] * len(loose)
    if len(loose) > len(names):
        words = ", ".join(map(repr, loose))
        raise BundleError(f"too many arguments for {usage.name}: {words}. See brainbundles {usage.name} --help.")
    return list(zip(names, loose, strict=False))


def _literal(word: str) -> object:
    """Read a value as `python -m monai.bundle` does, and true and false too."""
    from fire.parser import DefaultParseValue

    return _TRUTH[word.lower()] if word.lower() in _TRUTH else DefaultParseValue(word)


def read_call(usage: Usage, words: list[str]) -> tuple[list[str], dict[str, object]]:
    """Return the positional and the keyword arguments, or show the help and exit if the words ask for it."""
    if any(re.fullmatch("-h|--?help(=.*)?", word) for word in words):
        usage.parser(set()).parse_args(["--help"])
    loose, flags = _split(usage, words)
    flags += _named(usage, loose, {flag for flag, _ in flags})
    given = vars(usage.parser({flag for flag, _ in flags}).parse_args([f"--{flag}={value}" for flag, value in flags]))
    keywords = {flag: value if usage.is_text(flag) else _literal(value) for flag, value in given.items()}
    positional: list[str] = []
    for name, each in usage.parameters.items():
        if each.default is each.empty and name not in keywords:
            missing = f"--{name}" if each.kind == each.KEYWORD_ONLY else name.upper()
            raise BundleError(f"{usage.name} needs {missing}. See brainbundles {usage.name} --help.")
        if each.kind == each.VAR_POSITIONAL:
            positional = given[name]
            del keywords[name]
    return positional, keywords
