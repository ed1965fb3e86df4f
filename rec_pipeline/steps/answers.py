"""What came of a job, judged from the files that its ranks left."""

import re
import signal
from pathlib import Path

from rec_pipeline.errors import DivergedError, InputError, PipelineError, StoppedError
from rec_pipeline.steps.job import Answer, Failure, answer_file, failure_file

_LOG_TAIL_LINES = 25
_EXPLAINED = {"input": InputError, "diverged": DivergedError, "explained": PipelineError}


def read_answers(folder: Path, ranks: int, output: str) -> list[Answer]:
    """Unless all ranks answered, raises the failure of the one that went first. `output` is torchrun's."""
    missing = [rank for rank in range(ranks) if not answer_file(folder, rank).exists()]
    if not missing:
        return [Answer.model_validate_json(answer_file(folder, rank).read_bytes()) for rank in range(ranks)]
    recorded = [rank for rank in missing if failure_file(folder, rank).exists()]
    failures = {
        rank: Failure.model_validate_json(failure_file(folder, rank).read_bytes()) for rank in recorded
    }
    in_order = sorted(failures.items(), key=lambda entry: entry[1].time)
    # The others then fail on a broken connection, or are stopped, and can be quicker to say so.
    for _, failure in in_order:
        if failure.kind in _EXPLAINED:
            raise _EXPLAINED[failure.kind](failure.message)
    signals = {rank: _signal_of(rank, output) for rank in missing if rank not in failures}
    if signals:  # SIGTERM is how torchrun ends the others, once one rank is gone.
        rank = min(signals, key=lambda rank: signals[rank] == "SIGTERM")
        raise PipelineError(_silent_end(rank, signals[rank], output))
    rank, first = in_order[0]
    if first.kind == "stopped":
        raise StoppedError(first.message)
    raise PipelineError(f"Rank {rank} failed:\n{first.message}")


def _signal_of(rank: int, output: str) -> str | None:
    reported = re.search(rf"rank\s*: {rank} \(local_rank: \d+\)\s+exitcode\s*: -(\d+)", output)
    return signal.Signals(int(reported[1])).name if reported else None


def _silent_end(rank: int, reported: str | None, output: str) -> str:
    ending = f"was killed by {reported}" if reported else "ended without an answer"
    if reported == "SIGKILL":
        return f"Rank {rank} {ending}, which often means that memory ran out. Run again to go on."
    before_torchruns_report = output.rpartition("Traceback (most recent call last)")[0] or output
    last_lines = (before_torchruns_report if reported else output).splitlines()[-_LOG_TAIL_LINES:]
    return "\n".join([f"Rank {rank} {ending}. The ranks' last output:", *last_lines])
