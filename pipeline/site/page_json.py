"""Write the front page's questions and answers as the compact JSON that page.js reads.

A project has thousands of answers, but few different ones. So the JSON holds each answer and each
text once, and refers to it by its position:

    table[n]     the position in `answers` of the answer to the n-th combination of options
    answers[n]   the positions in `texts` of that answer's texts, in the order of `_list_texts`
    texts[n]     a string
"""

import json
from collections.abc import Iterable
from typing import Any

from pipeline.site.page_answers import Answer, ProjectAnswers
from pipeline.site.page_html import Html
from pipeline.site.page_questions import Question, Selection


def encode_projects(projects: Iterable[ProjectAnswers]) -> Html:
    """Return JSON that is safe to put in a `script` element."""
    text = json.dumps([_encode_project(project) for project in projects], separators=(",", ":"))
    # Without this, a `</script>` in a release's text would end the element.
    return Html(text.replace("<", r"\u003c"))


def _encode_project(project: ProjectAnswers) -> dict[str, object]:
    unique_answers = list(dict.fromkeys(project.answers))
    answer_positions = {answer: position for position, answer in enumerate(unique_answers)}

    text_positions: dict[str, int] = {}
    encoded_answers = []
    for answer in unique_answers:
        texts = _list_texts(answer)
        for text in texts:
            text_positions.setdefault(text, len(text_positions))
        encoded_answers.append([text_positions[text] for text in texts])

    questions = project.form.questions
    return {
        "name": project.name,
        "questions": [_encode_question(question, project.initial) for question in questions],
        "table": [answer_positions[answer] for answer in project.answers],
        "answers": encoded_answers,
        "texts": list(text_positions),
    }


def _encode_question(question: Question[Any], initial: Selection) -> dict[str, object]:
    return {
        "key": question.key,
        "label": question.label,
        "options": [[option.value, option.label] for option in question.options],
        "start": initial.option_for(question).value,
    }


def _list_texts(answer: Answer) -> list[str]:
    """List an answer's texts in the order that `lookUpAnswer` in page.js expects."""
    return [
        answer.file,
        answer.url,
        answer.pip_command,
        answer.uv_project_lines,
        answer.summary,
        *answer.notes,
    ]
