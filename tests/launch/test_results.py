import pytest

from rec_pipeline.errors import PipelineError
from rec_pipeline.launch.results import Results, answers_of, killed_line


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (killed_line(0, 15) + killed_line(1, 9), "Rank 1 was killed by SIGKILL"),
        (killed_line(1, 9), "Rank 1 was killed by SIGKILL"),
        ("rank : 0 (local_rank: 0) exitcode : 1" + killed_line(1, 9), "Rank 0 ended without an answer"),
    ],
)
def test_of_several_silent_ranks_the_cause_is_named(output, message):
    with pytest.raises(PipelineError, match=message):
        answers_of(Results(), 2, output)
