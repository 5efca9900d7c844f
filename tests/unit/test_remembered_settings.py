"""The one rule for a repeat of `index` and of `annotate`: what is given changes, and the rest stays."""

import inspect
from dataclasses import asdict, replace

import pytest

from arno import Refused, flows
from arno.tasks.annotation.request import AnnotationRequest
from arno.tasks.collection.index_settings import IndexSettings, contested, settle

LAST = IndexSettings(
    source="/docs", sensitivity="public", ocr_language="ita", keep=100, force_ocr=True, exclude=["drafts/"]
)


def repeated(last=LAST, reset=None, **given):
    return settle("c", IndexSettings.changes_among(given, reset), last)[0]


@pytest.mark.parametrize(("flow", "kind"), [(flows.index, IndexSettings), (flows.annotate, AnnotationRequest)])
def test_a_flow_can_tell_of_each_setting_that_it_was_not_given(flow, kind):
    parameters = inspect.signature(flow.body).parameters
    assert {parameters[name].default for name in asdict(kind())} == {None}


@pytest.mark.parametrize("given", [{"sensitivity": "internal"}, {"ocr_language": "eng"}, {"force_ocr": False}])
def test_a_flag_that_equals_its_default_changes_the_setting(given):
    assert repeated(**given) == replace(LAST, **given)


def test_giving_the_source_changes_nothing_else():
    assert repeated(source="/other") == replace(LAST, source="/other")


def test_a_setting_is_put_back_by_its_name():
    assert repeated(reset=["ocr-language", "exclude"]) == replace(LAST, ocr_language="eng", exclude=None)


def test_a_misspelt_setting_to_put_back_is_refused_with_the_right_name():
    with pytest.raises(Refused, match="ocr-language"):
        repeated(reset=["ocr-languge"])


def test_what_is_restricted_stays_so():
    assert repeated(replace(LAST, sensitivity="restricted"), sensitivity="internal").sensitivity == "restricted"
    assert (
        AnnotationRequest(sensitivity="restricted").changed_by({"sensitivity": "internal"}).sensitivity == "restricted"
    )


def test_an_annotation_follows_the_same_rule():
    last = AnnotationRequest(collection="c", model="m", max_tokens=64, attach=False, system="Be brief.")
    changes = AnnotationRequest.changes_among({"collection": "c", "max_tokens": 256, "server": "s"}, None)
    assert last.changed_by(changes) == replace(last, max_tokens=256, model=None, server="s")


def test_a_run_that_was_overtaken_may_not_undo_the_other_runs_setting():
    theirs = replace(LAST, exclude=["drafts/", "embargo/"])
    assert contested({"exclude": ["drafts/"], "keep": 100}, LAST, LAST, theirs) == ["--exclude"]
    assert contested({"keep": 5}, replace(LAST, keep=5), LAST, theirs) == []
