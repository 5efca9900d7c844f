"""The transitions of a call, and when it is tried again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs, Ref
from arno.engine.scheduler import call_states as events
from arno.engine.scheduler.call_states import FINAL, CallStatus, State, advance
from arno.engine.scheduler.retry import MAX_ATTEMPTS, Limits
from arno.namespace.history import Attempt
from arno.namespace.jobs import CheckpointNote
from arno.placement.policy import PlacementRequest

OUTPUT = Ref("arno://p/internal/steps/k/1/1", "digest")
LIMITS = Limits(retries=2, interruptions=3)
LARGER = PlacementRequest(Needs(memory="2GB"), "internal", "default", None)
SAVED = (CheckpointNote(number=1, address="a", size=1, created=1),)


def attempt(state="live", **fields):
    return Attempt.model_construct(state=state, **{"needs": Needs(), "slot": 0} | fields)


def after(*happenings, call=CallStatus()):  # noqa: B008
    for event in happenings:
        call = advance(call, event, LIMITS)
    return call


def ending(call, state, larger=None, **fields):
    return after(
        events.Placed(attempt()), events.Submitted(attempt()), events.Ended(attempt(state, **fields), larger), call=call
    )


CLAIMED = after(events.Keyed(), events.Claimed(None))
EVENTS = {
    "keyed": events.Keyed(),
    "found": events.Found(OUTPUT),
    "claimed": events.Claimed(None),
    "claimed after a loss": events.Claimed(attempt("lost")),
    "claimed under way": events.Claimed(attempt("live")),
    "claimed too late": events.Claimed(attempt("done")),
    "placed": events.Placed(attempt()),
    "submitted": events.Submitted(attempt()),
    "delivered": events.Ended(attempt("done")),
    "lost": events.Ended(attempt("lost")),
    "refused": events.Ended(attempt("refused")),
    "checked": events.Checked(OUTPUT),
    "overtaken": events.Overtaken(),
    "failed": events.Failed(OSError()),
    "cancelled": events.RunCancelled(KeyboardInterrupt()),
}
TRANSITIONS = {
    "WAITING": {"keyed": "KEYED"},
    "KEYED": {
        "found": "REUSED",
        "claimed": "CLAIMED",
        "claimed after a loss": "CLAIMED",
        "claimed under way": "SUBMITTED",
        "claimed too late": "KEYED",
    },
    "CLAIMED": {"placed": "PLACED", "overtaken": "KEYED"},
    "PLACED": {"submitted": "SUBMITTED", "lost": "CLAIMED", "refused": "FAILED"},
    "SUBMITTED": {"delivered": "DELIVERED", "lost": "CLAIMED", "refused": "FAILED", "overtaken": "KEYED"},
    "DELIVERED": {"checked": "DONE", "lost": "CLAIMED", "refused": "FAILED", "overtaken": "KEYED"},
}


@pytest.mark.parametrize("state", State)
def test_each_state_takes_just_these_events(state):
    found = {}
    for name, event in EVENTS.items():
        try:
            found[name] = advance(CallStatus(state), event, LIMITS).state.name
        except ValueError as error:
            assert state.name in str(error)
    ends = {"failed": "FAILED", "cancelled": "CANCELLED"}
    assert found == ({} if state in FINAL else TRANSITIONS[state.name] | ends)


def test_errors_are_retried_as_often_as_asked_and_ever_later():
    calls = [CLAIMED]
    while calls[-1].state is State.CLAIMED:
        calls.append(ending(calls[-1], "error"))
    assert [(call.state.name, call.pause) for call in calls[1:]] == [("CLAIMED", 1), ("CLAIMED", 2), ("FAILED", 0)]


def test_a_new_checkpoint_forgives_the_interruptions_before_it():
    call = CLAIMED
    for saved in ((), (), (), SAVED, (), (), ()):
        assert (call := ending(call, "interrupted", checkpoints=saved)).state is State.CLAIMED
    assert ending(call, "interrupted").state is State.FAILED


def test_a_call_that_outgrew_its_job_goes_on_only_with_more():
    assert ending(CLAIMED, "memory").state is State.FAILED
    assert ending(ending(CLAIMED, "memory", LARGER), "lost").request == LARGER


def test_a_call_is_not_blamed_for_the_calls_before_it_in_its_job():
    assert ending(CLAIMED, "unstarted").tries == CLAIMED.tries
    assert ending(CLAIMED, "timeout", slot=3).state is State.CLAIMED
    assert ending(CLAIMED, "timeout", slot=0).state is State.FAILED


@given(st.lists(st.sampled_from(["error", "overdue", "lost", "interrupted", "memory"]), min_size=1), st.booleans())
def test_a_call_that_never_succeeds_fails_in_the_end(endings, saves):
    call = CLAIMED
    for number in range(MAX_ATTEMPTS):
        call = ending(call, endings[number % len(endings)], LARGER, checkpoints=SAVED * saves)
        if call.state is State.FAILED:
            break
    assert call.state == State.FAILED
    assert call.output is None
    assert call.tries.errors <= LIMITS.retries


def test_a_barred_job_is_placed_again_at_no_cost_while_another_target_is_left():
    again = ending(CLAIMED, "barred", LARGER)
    assert again.state == State.CLAIMED
    assert again.tries == CLAIMED.tries
    assert again.request == LARGER
    assert ending(again, "barred").state is State.FAILED
