"""The one training loop, for every task and strategy."""

import logging
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter

from rec_pipeline import progress
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.errors import StoppedError
from rec_pipeline.training.feeding import feed
from rec_pipeline.training.history import Epoch, History, Validation
from rec_pipeline.training.rates import schedule_factor
from rec_pipeline.training.snapshots.checkpointer import Checkpointer
from rec_pipeline.training.stepping import Outcome, Stepper
from rec_pipeline.training.task import Trainable
from rec_pipeline.training.tracking.tracker import Tracker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    task: Trainable
    settings: TrainSettings
    stepper: Stepper
    checkpointer: Checkpointer
    tracker: Tracker
    title: str
    """The label of the progress bar."""

    @property
    def planned_steps(self) -> int:
        whole = self.settings.epochs * self.task.steps_per_epoch
        return min(whole, self.settings.max_steps or whole)

    def run(self, history: History) -> None:
        """Continues from `history` and updates it, until the last planned step or early stopping."""
        with closing(self.task.steps(history.step)) as source:
            steps = feed(source, self.stepper.tables)
            while not self._finished(history):
                started = perf_counter()
                step = next(steps)
                waited = perf_counter() - started
                factor = schedule_factor(self.settings.schedule, history.step, self.planned_steps)
                outcome = self.stepper.take(step, history.step + 1, factor)
                self._count(history, outcome)

                validating = self._validation_is_due(history.step)
                tracking = validating or history.step % self.tracker.every == 0
                saving = outcome.told_to_stop or self._save_is_due(history)
                self.tracker.add(outcome, waited)
                if tracking or saving:
                    self.stepper.check_gradient()
                history.epochs[-1].seconds += perf_counter() - started  # With that wait for the device.
                if tracking:
                    self.tracker.log_training(history.step, factor, self.task.diagnose(outcome.outputs))
                if validating:
                    self._validate(history)
                if saving:
                    self.checkpointer.save(history)
                if outcome.told_to_stop:
                    self.checkpointer.flush()
                    raise StoppedError(f"Training was stopped after step {history.step}. Run again to go on.")
                stops = self.settings.early_stopping.patience is not None
                progress.report(self.title, history.step, self.planned_steps, self._status(history), stops)
        progress.report(self.title, history.step, history.step, self._status(history))

    def _count(self, history: History, outcome: Outcome) -> None:
        if history.step % self.task.steps_per_epoch == 0:
            history.epochs.append(Epoch())
        history.step += 1
        epoch = history.epochs[-1]
        epoch.steps += 1
        epoch.targets += outcome.targets
        epoch.loss_sum += outcome.loss_sum

    def _validate(self, history: History) -> None:
        weights = self.stepper.strategy.weights()
        validation = Validation(step=history.step, metrics=self.task.validate(weights, self.stepper.tables))
        history.validations.append(validation)
        if history.best(self.settings.early_stopping.metric) is validation:
            self.checkpointer.keep_best(history.step, weights)
        self.tracker.log_validation(validation, weights, self.stepper.tables)
        log.info("Step %d of %d: %s", history.step, self.planned_steps, self._status(history))

    def _finished(self, history: History) -> bool:
        task, stopping = self.task, self.settings.early_stopping
        patience_ended = history.out_of_patience(stopping, task.steps_per_epoch, task.min_gain)
        return patience_ended or history.step >= self.planned_steps

    def _validation_is_due(self, step: int) -> bool:
        by_epochs = self.settings.validate_every_epochs * self.task.steps_per_epoch
        return step % (self.settings.validate_every_steps or by_epochs) == 0 or step == self.planned_steps

    def _save_is_due(self, history: History) -> bool:
        periods = (self.task.steps_per_epoch, self.settings.checkpoint_every)
        return any(period and history.step % period == 0 for period in periods)

    def _status(self, history: History) -> str:
        status = f"epoch {len(history.epochs)}, loss {history.epochs[-1].loss:.3f}"
        if history.validations:
            metric = self.settings.early_stopping.metric
            status += f", validation {metric} {history.validations[-1].metrics[metric]:.4f}"
        return status
