"""Events after a cut are changed, added and removed. Nothing at that cut may notice."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.tasks.recommend.blend import TREES, Candidates
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from tests.tasks.recommend.grocer import AS_OF, END, TEST_CUTS, UNSOLD, WEEK, Run, by_user, catalogue

CUT = TEST_CUTS[0]


def planted(log, cut):
    """With new users, items, prices and a new type of event, some at the cut's first instant."""
    past, future = log[log.timestamp < cut], log[log.timestamp >= cut].sample(frac=0.7, random_state=0)
    future = future.assign(item_id=np.roll(future.item_id, 1), price=99, quantity=50)
    future.iloc[::5, future.columns.get_loc("item_id")] = "a-new-item"
    newcomers = past.tail(200).assign(user_id=lambda rows: "a-" + rows.user_id, timestamp=cut)
    returns = past.head(200).assign(item_id=UNSOLD, event_type="Return", timestamp=cut)
    return pd.concat([future, newcomers, past, returns])


@pytest.fixture(scope="module")
def altered(lab, grocer):
    return Run(lab, planted(grocer.log, CUT))


def candidates_at(run, cut):
    """A row for each user and candidate, with its features."""
    at_cut, users, histories = run.at(cut)
    query = Query(histories, np.full(len(users), cut * 10**6), ItemRules(filter_seen=False))
    found = Candidates.of({name: at_cut.sources[name] for name in SOURCE_NAMES}, query)
    pairs = {"user_id": users[found.pairs.rows], "item_id": at_cut.item_ids.take(found.pairs.items)}
    return pd.DataFrame(pairs | found.features)


def lists_at(run, cut):
    return run.ranks.query("cut == @cut").set_index("user_id")["top_items"].dropna().map(list)


def test_no_candidate_or_feature_sees_past_its_cut(grocer, altered):
    pd.testing.assert_frame_equal(
        candidates_at(altered, CUT), candidates_at(grocer, CUT), check_exact=True, check_like=True
    )


def test_the_blend_has_not_seen_the_test(grocer, altered):
    assert altered.blend.version != grocer.blend.version
    assert (altered.blend.read(TREES), altered.blend.facts) == (grocer.blend.read(TREES), grocer.blend.facts)


def test_no_list_sees_past_its_cut_and_later_ones_see_all_before_theirs(grocer, altered):
    def share_alike(cut):
        ours, theirs = lists_at(grocer, cut).align(lists_at(altered, cut), join="inner")
        assert len(ours) > 100
        return (ours == theirs).mean()

    assert share_alike(CUT) == 1 and share_alike(CUT + WEEK) < 0.1


def test_the_counts_that_the_blend_learns_from_have_not_seen_its_labels(lab, grocer):
    ours, theirs = (one.sources.manifest.files for one in (grocer, Run(lab, planted(grocer.log, CUT - WEEK))))
    changed = {name.split("/")[1] for name in ours if ours[name] != theirs[name]}
    assert grocer.sources.facts["cuts"][1:3] == ["2024-02-05", "2024-02-12"]
    assert sorted(changed) == grocer.sources.facts["cuts"][2:]


def test_an_item_that_comes_after_the_cut_is_a_candidate_only_from_the_catalogue(grocer):
    log = grocer.log[grocer.log.timestamp < END]
    later = set(log.item_id) - set(log.item_id[log.timestamp < CUT])
    catalogued, proposed = set(catalogue().item_id), set(candidates_at(grocer, CUT).item_id)
    assert later - catalogued and later & proposed and later & proposed <= catalogued
    unreachable = grocer.ranks[(grocer.ranks.cut == CUT) & grocer.ranks.item_id.isin(later - catalogued)]
    assert len(unreachable) and unreachable.filter(like="rank").isna().all(axis=None)


def test_the_tested_lists_are_those_that_the_night_before_the_period_would_have_served(lab, grocer):
    past, tested = grocer.log[grocer.log.timestamp < END - WEEK], lists_at(grocer, END - WEEK)[:60]
    then = grocer.applied_to(Run(lab, past, day=AS_OF - timedelta(days=7)))
    assert by_user(then.recommend(past, users=tested.index)) == tested.to_dict()
