"""A graph model's report, with the metrics of each relation."""

from importlib.resources import files

from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.reporting.page import render
from rec_pipeline.reporting.subject import Subject


def render_report(subject: Subject) -> str:
    champion = subject.champion_evaluation
    theirs = EvaluationFacts.of(champion).slices if champion else {}
    details = {
        "relations": {
            relation: own.scores | ({"champion": theirs[relation].scores["model"]} if theirs else {})
            for relation, own in EvaluationFacts.of(subject.evaluation).slices.items()
        }
    }
    return render(subject, files(__package__).joinpath("report.html").read_text(), details)
