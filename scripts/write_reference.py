"""Write the reference pages that follow from the code. Run it with .venv/bin/python."""

import json
import sys
from pathlib import Path

from pipeline.cli.main import COMMANDS, make_parser
from pipeline.recipe.schema import recipe_schema

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference"
MARK = "<!-- scripts/write_reference.py writes everything below this line. -->\n"


def commands():
    """Describe each command. argparse's own layout of help is not used: it differs by Python."""
    parsers = make_parser()._subparsers._group_actions[0].choices
    for name in COMMANDS:
        text, _, examples = parsers[name].description.partition("\nexample")
        yield f"\n## pipeline {name}\n\n{text.strip()}\n\n| argument | meaning |\n|---|---|\n"
        for action in parsers[name]._actions[1:]:  # the first is --help
            value = action.metavar or "\\|".join(action.choices or ())
            spelling = f"{', '.join(action.option_strings)} {value}".strip()
            yield f"| `{spelling}` | {action.help.replace('%%', '%')} |\n"
        lines = [line.removeprefix("  ") for line in examples.splitlines()[1:]]
        if lines:
            yield "\n```text\n" + "\n".join(lines).strip() + "\n```\n"


def default_text(key):
    default = key.get("default", "")
    if isinstance(default, list) and len(default) == 1:
        default = default[0]
    text = default if isinstance(default, str) else json.dumps(default)
    return f"`{text}`" if text else ""


def keys():
    """Describe each recipe key, with one table for each section."""
    schema = recipe_schema()
    sections = schema["$defs"]
    # These two hold the build keys, which the first table lists.
    described = {"FlavorSettings", "Override"}

    def sections_in(key):
        text = json.dumps(key)
        used = [name for name in sorted(sections) if f'"#/$defs/{name}"' in text]
        return [name for name in used if "properties" in sections[name]]

    def table(title, prefix, properties):
        yield f"\n{title}\n\n| key | default | meaning |\n|---|---|---|\n"
        for name, key in properties.items():
            section = sections.get(key.get("$ref", "").removeprefix("#/$defs/"), {})
            yield f"| `{name}` | {default_text(key)} | {(section | key)['description']} |\n"
        for name, key in properties.items():
            for section in sections_in(key):
                if section in described:
                    continue
                described.add(section)
                sharing = [
                    other for other in properties if section in sections_in(properties[other])
                ]
                heading = ", ".join(f"`{prefix}{other}`" for other in sharing)
                own_keys = sections[section]["properties"]
                if section == "Part":  # It has all the keys of a flavor too.
                    flavor_keys = sections["FlavorSettings"]["properties"]
                    own_keys = {key: own_keys[key] for key in own_keys if key not in flavor_keys}
                yield from table(f"### {heading}", f"{prefix}{name}.", own_keys)

    build_keys, other_keys = {}, {}
    for name, key in schema["properties"].items():
        is_build_key = name in sections["Override"]["properties"]
        (build_keys if is_build_key else other_keys)[name] = key
    yield from table("## Build keys", "", build_keys)
    yield from table("## Other keys", "", other_keys)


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
