import logging

from rec_pipeline import progress
from rec_pipeline.cli import terminal
from rec_pipeline.cli.terminal import Messages, showing_progress


def run(*warnings):
    with showing_progress():
        for warning in warnings:
            logging.getLogger("rec_pipeline.data").warning(warning)


def test_several_runs_of_one_command_give_each_warning_once(capsys):
    with Messages.each_warning_once():
        run("floats", "few events")
        run("floats", "few events", "late")
    run("floats")
    assert capsys.readouterr().err.split("Warning: ")[1:] == [
        "floats\n",
        "few events\n",
        "late\n",
        "floats\n",
    ]


def test_the_time_left_of_work_that_may_end_early_is_a_bound(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    with showing_progress():
        for stage, may_end_early in (("Training", True), ("Counting", False)):
            for done in range(4):
                progress.report(stage, done, 100, may_end_early=may_end_early)
    printed = capsys.readouterr().err
    assert "Training: 3%, at most " in printed and "Counting: 3%, about " in printed
