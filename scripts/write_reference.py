"""Write the reference pages that follow from the code. Run it with .venv/bin/python."""

import json
import sys
from pathlib import Path

from pipeline.cli.main import COMMANDS, make_parser
from pipeline.recipe.schema import recipe_schema

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference"
MARK = "<!-- scripts/write_reference.py writes everything below this line. -->\n"


def commands():
    """From the parser's parts: its own layout of help differs between Pythons."""
    parsers = make_parser()._subparsers._group_actions[0].choices
    for name in COMMANDS:
        text, _, examples = parsers[name].description.partition("\nexample")
        yield f"\n## pipeline {name}\n\n{text.strip()}\n\n| argument | meaning |\n|---|---|\n"
        for action in parsers[name]._actions[1:]:
            value = action.metavar or "\\|".join(action.choices or ())
            spelling = f"{', '.join(action.option_strings)} {value}".strip()
            yield f"| `{spelling}` | {action.help.replace('%%', '%')} |\n"
        lines = [line.removeprefix("  ") for line in examples.splitlines()[1:]]
        yield "\n```text\n" + "\n".join(lines).strip() + "\n```\n" if lines else ""


def keys():
    schema = recipe_schema()
    sections, top = schema["$defs"], schema["properties"]
    build_keys = sections["Override"]["properties"].keys() - {"when"}
    seen = {"FlavorSettings", "Override"}

    def table(title, prefix, properties):
        yield f"\n{title}\n\n| key | default | meaning |\n|---|---|---|\n"
        for name, key in properties.items():
            default = key.get("default", "")
            default = default[0] if isinstance(default, list) and len(default) == 1 else default
            shown = default if isinstance(default, str) else json.dumps(default)
            section = sections.get(key.get("$ref", "").removeprefix("#/$defs/"), {})
            yield f"| `{name}` | {shown and f'`{shown}`'} | {(section | key)['description']} |\n"
        for name, key in properties.items():
            for section in sorted(sections):
                named = f'"#/$defs/{section}"' in json.dumps(key)
                if named and section not in seen and "properties" in sections[section]:
                    seen.add(section)
                    inner = sections[section]["properties"]
                    yield from table(f"### `{prefix}{name}`", f"{prefix}{name}.", inner)

    yield from table("## Build keys", "", {k: v for k, v in top.items() if k in build_keys})
    yield from table("## Other keys", "", {k: v for k, v in top.items() if k not in build_keys})


def pages():
    yield "recipe.schema.json", json.dumps(recipe_schema(), indent=1) + "\n"
    for name, parts in (("commands.md", commands()), ("recipe.md", keys())):
        by_hand = (REFERENCE / name).read_text(encoding="utf-8").partition(MARK)[0]
        yield name, by_hand + MARK + "".join(parts)


if __name__ == "__main__":
    for name, text in pages():
        path = REFERENCE / name
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{name} is out of date: run .venv/bin/python scripts/write_reference.py")
