"""Write the front page's questions and answers as the compact JSON that page.js reads.

A project has thousands of answers, but few different ones. So the JSON holds each part once, and
refers to it by its position:

    table[n]     the position in `rows` for the n-th combination of platform, GPU and driver
    rows[n][m]   the position in `answers` for the m-th combination of the other options
    answers[n]   the positions in `parts` of that answer's wheel, summary, notes and fixes
    parts[n]     one of those values
"""

import json
from collections.abc import Hashable, Iterable
from typing import Any

from pipeline.site.page_answers import ProjectAnswers
from pipeline.site.page_html import Html
from pipeline.site.page_questions import Question, Selection, is_aarch64_only


def encode_projects(projects: Iterable[ProjectAnswers]) -> Html:
    """Return JSON that is safe to put in a `script` element."""
    text = json.dumps([_encode_project(project) for project in projects], separators=(",", ":"))
    # Without this, a `</script>` in a release's text would end the element.
    return Html(text.replace("<", r"\u003c"))


def _encode_project(project: ProjectAnswers) -> dict[str, object]:
    table, unique_rows = _number([project.table])
    rows, unique_answers = _number(unique_rows)
    answers, parts = _number(unique_answers)
    form = project.form
    return {
        "name": project.name,
        "toolArgument": project.tool_argument,
        "questions": [_encode_question(question, project.initial) for question in form.questions],
        "aarch64Gpus": [each.value for each in form.gpu.options if is_aarch64_only(each.meaning)],
        "table": table[0],
        "rows": rows,
        "answers": answers,
        "parts": parts,
    }


def _number(groups: Iterable[Iterable[Hashable]]) -> tuple[list[list[int]], list[Any]]:
    """List the different values in the groups, and replace each by its position in that list."""
    positions: dict[Hashable, int] = {}
    numbered = []
    for group in groups:
        numbered.append([positions.setdefault(value, len(positions)) for value in group])
    return numbered, list(positions)


def _encode_question(question: Question[Any], initial: Selection) -> dict[str, object]:
    return {
        "key": question.key,
        "label": question.label,
        "hint": question.hint,
        "options": [[option.value, option.label] for option in question.options],
        "start": getattr(initial, question.key).value,
    }
