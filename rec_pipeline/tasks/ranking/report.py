"""A ranker's report, with a calibration plot for each label."""

from importlib.resources import files

from rec_pipeline.reporting.charts import line_chart
from rec_pipeline.reporting.page import render
from rec_pipeline.reporting.subject import NAMES, Subject
from rec_pipeline.tasks.ranking.facts import RankerEvaluationFacts


def render_report(subject: Subject) -> str:
    champion = subject.champion_evaluation
    theirs = RankerEvaluationFacts.of(champion).calibration_curves if champion else {}
    plots = []
    for label, ours in RankerEvaluationFacts.of(subject.evaluation).calibration_curves.items():
        highest = max(predicted for predicted, _ in [*ours, *theirs.get(label, [])])
        lines = {
            NAMES["model"]: ours,
            NAMES["champion"]: theirs.get(label, []),
            "Perfect": [(0, 0), (highest, highest)],
        }
        plots.append(line_chart(f"Share of positives: {label}", lines, "predicted {:.3g}".format))
    return render(subject, files(__package__).joinpath("report.html").read_text(), {"plots": plots})
