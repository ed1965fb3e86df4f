"""What became of a judged model, and what is served, in words."""

from dataclasses import dataclass
from typing import Literal, Self

from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import Promotion, PromotionLog, policy_of
from rec_pipeline.storage.store import Store

_HOW = {"gate": "", "promote": ", promoted by hand", "rollback": ", after a rollback"}


def describe_champion(champion: Promotion | None) -> str:
    if not champion:
        return "Nothing, as no model has been promoted."
    model = f"The model for {champion.last_day}" if champion.last_day else "The model"
    return f"{model}{_HOW[champion.action]}: checkpoint {champion.checkpoint}, bundle {champion.bundle}."


@dataclass(frozen=True)
class Standing:
    tone: Literal["passed", "warning", "failed"]
    heading: str
    reason: str
    served: str

    @classmethod
    def of(cls, store: Store, verdict: Artifact, obstacle: str | None) -> Self:
        log, policy = PromotionLog.read(store), policy_of(verdict.inputs)
        passed, served = VerdictFacts.of(verdict).passed, describe_champion(log.champion)
        if log.champion and log.champion.policy == policy and not obstacle:
            if passed:
                return cls("passed", "Passed the gate and promoted", "", served)
            return cls("warning", "Promoted earlier", "It is served, but did not pass this gate.", served)
        earlier = any(entry.policy == policy for entry in log.entries)
        if not passed:
            return cls(
                "failed", "Turned away, and not promoted", "It was once the champion." * earlier, served
            )
        if earlier:
            return cls("warning", "Promoted earlier, and since replaced", "It passed the gate.", served)
        if obstacle:
            return cls("warning", "Not promoted", f"It passed the gate. {obstacle}", served)
        return cls(
            "warning", "Not promoted yet", "It passed the gate. Its bundle is still to be made.", served
        )
