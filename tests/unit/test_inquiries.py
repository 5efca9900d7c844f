"""Asking a target about what a step found there."""

from unittest.mock import MagicMock

import pytest

from arno.engine.keys.inquiries import Inquiries, Question
from arno.errors import ArnoError
from support.sites import CAMPUS


@pytest.mark.parametrize(("message", "reason"), [("", "ArnoError"), ("\nIt is down.\nTry later.", "It is down.")])
def test_an_inquiry_that_fails_confirms_nothing_whatever_its_error_says(message, reason):
    workspace = MagicMock(site=CAMPUS)
    workspace.backend.side_effect = ArnoError(message)
    inquiries = Inquiries(workspace, wake=lambda: None)
    place = ("gb10", "default")
    questions = [Question(MagicMock(), since=0, home="", stamp_here="")]
    assert inquiries.answers(place, questions, "internal") is None
    inquiries.send()
    inquiries.wait()
    assert inquiries.answers(place, questions, "internal") == reason
