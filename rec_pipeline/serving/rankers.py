"""Which ranker orders a recommender's lists."""

from rec_pipeline.config.project import Project
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.storage.champion import PromotionLog, current_champion
from rec_pipeline.storage.store import Store


def champion_ranker(project: Project) -> Artifact | None:
    """The champion of the model that `recommend.rerank` names, if it has one."""
    if not (rerank := project.recommend.rerank):
        return None
    champion = current_champion(store := Store(project.store_of(rerank.model)))
    return store.open("bundle", champion.bundle) if champion else None


def served_ranker(project: Project, bundle: Artifact) -> Artifact | None:
    """The ranker that passed the gate with this bundle, unless a person has chosen another since.

    Its model's champion steps in once `gc` has removed it, and for a bundle of format 1, which names none.
    """
    if not (rerank := project.recommend.rerank) or bundle.manifest.format == 1:
        return champion_ranker(project)
    store = Store(project.store_of(rerank.model))
    for entry in reversed(PromotionLog.read(store).entries):
        by_hand = entry.action != "gate" and entry.time > bundle.manifest.created
        if by_hand or entry.checkpoint == bundle.inputs.get("ranker"):
            if not (ranker := store.find("bundle", entry.bundle)):
                return champion_ranker(project)
            if by_hand or fingerprint(ranker.settings["impressions"]) == bundle.inputs["scoring"]:
                return ranker
    return None
