"""Writes docs/options.md from the table of options: python tests/cli/options_page.py"""

from pathlib import Path

from tune.spec.options import OPTIONS

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
OPENING = """\
# Options

`tune.run(trainable, **options)` and [experiment files](yaml.md) take the same options. The trainable is a
function, a `tune.Trainable` subclass, a registered name or a [`tune.command`](commands.md). `None` always
means the default.

<!-- Written by `python tests/cli/options_page.py` from tune/spec/options.py. -->

| option | default | meaning |
|---|---|---|
"""


def page():
    rows = []
    for name, option in OPTIONS.items():
        default = list(option.default) if isinstance(option.default, tuple) else option.default
        rows.append(f"| `{name}` | {'' if default is None else f'`{default!r}`'} | {option.doc} |\n")
    return OPENING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
