"""The report on an evaluation, with the gate's verdict if there is one."""

from datetime import date

from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.reporting.standing import Standing
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.storage.artifact import Artifact, Recipe, fingerprint
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.store import Store

PAGE = "report.html"
ROUTE = "/reports"
"""`rec-pipeline ui` serves a report below this path, by its version."""

_CODE_VERSION = 2


def write_report(
    pipeline: Pipeline, evaluation: Artifact, verdict: Artifact | None = None, obstacle: str | None = None
) -> Artifact:
    """Writes the report, with the champion and the earlier dates that the store has at this time.

    `obstacle` is why a model that passed was not promoted.
    """
    store = pipeline.store
    inputs = {"evaluation": evaluation.version, "catalogue": catalogue_digest(pipeline.project.data)}
    standing = Standing.of(store, verdict, obstacle) if verdict else None
    inputs |= {"champion": verdict.version, "standing": fingerprint(standing)} if verdict else {}
    last_day = DatasetFacts.of(store.open("dataset", evaluation.inputs["dataset"])).last_day or date.min
    outcomes = [one for one in OutcomesFacts.latest(store).lists if one.last_day <= last_day]
    inputs |= {"scored": fingerprint([one.basis for one in outcomes])} if outcomes else {}

    def make(draft: Draft) -> Facts:
        sources, gate = evaluation.inputs, VerdictFacts.of(verdict) if verdict else None
        theirs = gate.incumbent_evaluation if gate else None
        dataset, checkpoint = (store.open(kind, sources[kind]) for kind in ("dataset", "checkpoint"))
        subject = Subject(
            dataset=dataset,
            description=pipeline.task_of(checkpoint).describe(dataset),
            checkpoint=checkpoint,
            evaluation=evaluation,
            titles=read_titles(pipeline.project.data),
            verdict=verdict,
            standing=standing,
            champion_evaluation=store.find("evaluation", theirs) if theirs else None,
            earlier_verdicts=_earlier(store, gate.last_day) if gate else [],
            outcomes=outcomes,
        )
        draft.write(PAGE, pipeline.task_of(checkpoint).report(subject).encode())
        return Facts()

    return store.produce(Recipe(kind="report", code_version=_CODE_VERSION, inputs=inputs), make)


def _earlier(store: Store, last_day: date | None) -> list[Artifact]:
    """The latest verdict of each earlier date."""
    latest = {day: one for one in store.all("champion") if (day := VerdictFacts.of(one).last_day)}
    return [latest[day] for day in sorted(latest) if last_day and day < last_day]
