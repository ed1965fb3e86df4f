"""A job's result or cause of failure, from the files that its ranks wrote."""

import re
import signal
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from rec_pipeline.errors import PipelineError, StoppedError
from rec_pipeline.launch.job import FAILURE_KINDS, Answer, Failure, answer_file, failure_file

_LOG_TAIL_LINES = 25


class Results(BaseModel):
    """Answers and failures by rank. A rank that was killed has neither."""

    answers: dict[int, Answer] = {}
    failures: dict[int, Failure] = {}

    @classmethod
    def read(cls, folder: Path, ranks: int) -> Self:
        results = cls()
        for rank in range(ranks):
            if (path := answer_file(folder, rank)).exists():
                results.answers[rank] = Answer.model_validate_json(path.read_bytes())
            elif (path := failure_file(folder, rank)).exists():
                results.failures[rank] = Failure.model_validate_json(path.read_bytes())
        return results

    def in_order(self) -> list[tuple[int, Failure]]:
        return sorted(self.failures.items(), key=lambda entry: entry[1].time)

    def silent(self, ranks: int) -> list[int]:
        return [rank for rank in range(ranks) if rank not in self.answers and rank not in self.failures]

    def raise_explained(self) -> None:
        """Raises the first failure that has a message for the user. It is the cause of the other ranks'."""
        for _, failure in self.in_order():
            if failure.kind not in ("stopped", "unexpected"):
                raise FAILURE_KINDS[failure.kind](failure.message)


def read_answers(folder: Path, ranks: int, output: str) -> list[Answer]:
    return answers_of(Results.read(folder, ranks), ranks, output)


def answers_of(results: Results, ranks: int, output: str) -> list[Answer]:
    """Returns all answers, or raises the failure of the rank that failed first. `output` is torchrun's."""
    if len(results.answers) == ranks:
        return [results.answers[rank] for rank in range(ranks)]
    results.raise_explained()
    signals = {rank: signal_of(rank, output) for rank in results.silent(ranks)}
    if signals:  # Once one rank is gone, torchrun ends the others with SIGTERM, and may not report them.
        rank = min(signals, key=lambda rank: (signals[rank] == "SIGTERM", f": {rank} (local_" not in output))
        raise PipelineError(silent_end(rank, signals[rank], output))
    rank, first = results.in_order()[0]
    if first.kind == "stopped":
        raise StoppedError(first.message)
    raise PipelineError(f"Rank {rank} failed:\n{first.message}")


def killed_line(rank: int, number: int) -> str:
    """Reports a killed rank in torchrun's format, for `signal_of`, when the rank ran without torchrun."""
    return f"\nrank: {rank} (local_rank: {rank}) exitcode: -{number}\n"


def signal_of(rank: int, output: str) -> str | None:
    reported = re.search(rf"rank\s*: {rank} \(local_rank: \d+\)\s+exitcode\s*: -(\d+)", output)
    return signal.Signals(int(reported[1])).name if reported else None


def silent_end(rank: int, reported: str | None, output: str) -> str:
    ending = f"was killed by {reported}" if reported else "ended without an answer"
    if reported == "SIGKILL":
        return f"Rank {rank} {ending}, which often means that memory ran out. Run again to go on."
    before_torchruns_report = output.rpartition("Traceback (most recent call last)")[0] or output
    last_lines = (before_torchruns_report if reported else output).splitlines()[-_LOG_TAIL_LINES:]
    return "\n".join([f"Rank {rank} {ending}. The ranks' last output:", *last_lines])
