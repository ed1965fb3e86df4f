"""A graph model's relations."""

from importlib.resources import files

from rec_pipeline.reporting.page import render
from rec_pipeline.reporting.subject import Subject


def render_report(subject: Subject) -> str:
    theirs = subject.champion_evaluation.facts["slices"] if subject.champion_evaluation else {}
    details = {
        "relations": {
            relation: own | ({"champion": theirs[relation]["model"]} if theirs else {})
            for relation, own in subject.evaluation.facts["slices"].items()
        }
    }
    return render(subject, files(__package__).joinpath("report.html").read_text(), details)
