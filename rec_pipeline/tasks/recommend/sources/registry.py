"""The sources that count, by name."""

from rec_pipeline.tasks.recommend.sources.buy_again import BuyAgain
from rec_pipeline.tasks.recommend.sources.co_occurrence import CoOccurrence
from rec_pipeline.tasks.recommend.sources.content import Content
from rec_pipeline.tasks.recommend.sources.counted import CountedSource
from rec_pipeline.tasks.recommend.sources.ease import Ease
from rec_pipeline.tasks.recommend.sources.together import Together
from rec_pipeline.tasks.recommend.sources.trending import Trending

COUNTED: dict[str, type[CountedSource]] = {
    source.name: source for source in (BuyAgain, Trending, CoOccurrence, Ease, Content, Together)
}
