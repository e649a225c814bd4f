"""Keyword arguments as the command's flags, so that the two never differ."""

import keyword
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ._native import Error


def to_flags(options: Mapping[str, Any]) -> list[str]:
    """`max_violations="2%"` is `--max-violations=2%`. True is a bare flag and a list repeats it."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.removesuffix("_").replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, Mapping):
            flags += [f"{flag}={key}={_text(one)}" for key, one in value.items()]
        elif isinstance(value, list | tuple):
            flags += [f"{flag}={_text(one)}" for one in value]
        elif value is not None and value is not False:
            flags.append(f"{flag}={_text(value)}")
    return flags


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


@contextmanager
def errors_in_keywords() -> Iterator[None]:
    """Words an error about a flag as one about its keyword."""
    try:
        yield
    except Error as error:
        # `--gpus` is Docker's.
        flag = r"(?<![\w-])--(?!gpus\b)([a-z][a-z-]*)(?: ?\[?=?<[^>]*>\]?)?"
        raise Error(re.sub(flag, lambda found: _keyword(found[1]), str(error))) from None


def _keyword(flag: str) -> str:
    return flag.replace("-", "_") + ("_=" if keyword.iskeyword(flag) else "=")
