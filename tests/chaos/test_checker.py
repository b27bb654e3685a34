"""The checker objects to each kind of doctored history, and to nothing that a broker may do."""

import pytest

from chaos.checker import check
from chaos.history import DeadLetter, Delivery, History, Message, Outcome, Subscription
from chaos.plan import Plan
from chaos.planted import BUGS, ROOT


def message(number, publisher="publisher"):
    return Message("queue", publisher, number)


def subscribe(consumer):
    return Subscription("queue", consumer)


def fresh(number, consumer="first"):
    return Delivery("queue", consumer, message(number), redelivered=False)


def flagged(number, consumer="first"):
    return Delivery("queue", consumer, message(number), redelivered=True)


def history_of(*events):
    """Messages 1 to 3 were confirmed, and a consumer named "first" has subscribed."""
    outcomes = {message(number): Outcome.CONFIRMED for number in (1, 2, 3)}
    return History(outcomes, [subscribe("first"), *events])


def objections(history):
    return [violation.kind for violation in check(history)]


def test_faithful_history_passes():
    assert objections(history_of(fresh(1), fresh(2), fresh(3))) == []


def test_dropped_message_is_caught():
    assert objections(history_of(fresh(1), fresh(3))) == ["lost"]


@pytest.mark.parametrize("outcome", [Outcome.NACKED, Outcome.UNANSWERED])
@pytest.mark.parametrize("stored", [[], [fresh(2)]], ids=["dropped", "stored"])
def test_message_without_a_confirm_may_or_may_not_be_stored(outcome, stored):
    history = history_of(fresh(1), *stored, fresh(3))
    history.outcomes[message(2)] = outcome

    assert objections(history) == []


def test_invented_message_is_caught():
    assert objections(history_of(fresh(1), fresh(2), fresh(3), fresh(4))) == ["invented"]


@pytest.mark.parametrize("index", [0, 16, -1], ids=["queue", "number", "padding"])
def test_altered_body_is_caught(index):
    body = bytearray(message(2).body())
    assert Message.of(bytes(body)) == message(2)
    body[index] ^= 1
    altered = fresh(2)._replace(message=Message.of(bytes(body)))

    assert objections(history_of(fresh(1), altered, fresh(3))) == ["lost", "invented"]


def test_delivery_from_the_wrong_queue_is_caught():
    stray = fresh(2)._replace(queue="other")

    assert objections(history_of(fresh(1), stray, fresh(3))) == ["lost", "invented"]


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([fresh(1), fresh(3), fresh(2)], id="one-consumer"),
        pytest.param([fresh(1), flagged(3), fresh(2)], id="behind-a-flagged-one"),
        pytest.param([fresh(1), fresh(3), subscribe("next"), fresh(2, "next")], id="next-consumer"),
    ],
)
def test_reordering_is_caught(events):
    assert objections(history_of(*events)) == ["reordered"]


def test_publishers_may_overtake_each_other():
    other = message(1, publisher="other")
    history = history_of(fresh(1), fresh(2), fresh(3), fresh(1)._replace(message=other))
    history.outcomes[other] = Outcome.CONFIRMED

    assert objections(history) == []


def test_competing_consumers_may_read_in_any_order():
    events = [subscribe("slow"), fresh(2), fresh(3), flagged(1), fresh(1, "slow")]

    assert objections(history_of(*events)) == []


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([fresh(3), fresh(3)], id="one-consumer"),
        pytest.param([flagged(3), fresh(3)], id="after-a-flagged-one"),
        pytest.param([subscribe("rival"), fresh(3), fresh(3, "rival")], id="competing-consumer"),
        pytest.param([flagged(3), subscribe("next"), fresh(3, "next")], id="next-consumer"),
    ],
)
def test_unflagged_repeat_is_caught(events):
    assert objections(history_of(fresh(1), fresh(2), *events)) == ["unflagged repeat"]


def test_flagged_repeat_passes():
    assert objections(history_of(fresh(1), fresh(2), fresh(3), flagged(1))) == []


@pytest.mark.parametrize(
    ("numbers", "kind"), [([1, 2, 2, 3], "stored twice"), ([1, 3, 2], "stored out of order")]
)
def test_flag_excuses_nothing_in_a_backlog(numbers, kind):
    history = history_of(*map(flagged, numbers))
    history.backlogs.add("queue")

    assert objections(history) == [kind]


def dead(number, reason, seen_at=10.0):
    return DeadLetter("dead", message(number), "queue", reason, seen_at)


def planned(plan, numbers, events=(), dead_letters=()):
    """The messages of these numbers were sent at time 0, and confirmed."""
    messages = [message(number) for number in numbers]
    return History(
        outcomes=dict.fromkeys(messages, Outcome.CONFIRMED),
        events=[subscribe("first"), *events],
        dead_letters=list(dead_letters),
        sent_at=dict.fromkeys(messages, 0.0),
        plans={"queue": plan},
    )


def expiring(number, *dead_letters):
    return planned(Plan("dead", expires=True), [number], dead_letters=dead_letters)


def rejecting(*dead_letters):
    """The consumer accepted message 4, and rejected message 5."""
    return planned(Plan("dead", rejects=True), [4, 5], [fresh(4), fresh(5)], dead_letters)


def ranked_backlog(*numbers, is_strict=True):
    """Messages 1 and 6 have priority 9, message 2 has 3, and message 3 has 7."""
    plan = Plan(is_ranked=True, is_strictly_ranked=is_strict)
    history = planned(plan, numbers, map(fresh, numbers))
    history.backlogs.add("queue")
    return history


@pytest.mark.parametrize("copies", [1, 2])
def test_dead_letter_may_arrive_more_than_once(copies):
    assert objections(expiring(0, *[dead(0, "expired")] * copies)) == []
    assert objections(rejecting(*[dead(5, "rejected")] * copies)) == []


def test_message_that_never_reaches_the_dead_letter_queue_is_caught():
    assert objections(expiring(0)) == ["lost"]
    assert objections(rejecting()) == ["lost"]


@pytest.mark.parametrize(
    ("number", "ttl_s"),
    [
        pytest.param(0, 1.5, id="queue-ttl"),
        pytest.param(1, 0.3, id="shorter-expiration"),
        pytest.param(4, 1.5, id="longer-expiration"),
    ],
)
def test_early_expiry_is_caught(number, ttl_s):
    assert objections(expiring(number, dead(number, "expired", ttl_s))) == []
    assert objections(expiring(number, dead(number, "expired", ttl_s - 0.01))) == ["expired early"]


@pytest.mark.parametrize("stray", [message(6), None], ids=["never-published", "altered"])
def test_invented_dead_letter_is_caught(stray):
    letter = dead(5, "rejected")

    assert objections(rejecting(letter, letter._replace(message=stray))) == ["invented"]


@pytest.mark.parametrize(
    "letter",
    [
        pytest.param(dead(4, "rejected"), id="accepted"),
        pytest.param(dead(4, None), id="accepted-without-a-reason"),
        pytest.param(dead(5, "expired"), id="other-reason"),
        pytest.param(dead(5, "rejected")._replace(source="other"), id="other-source"),
        pytest.param(dead(5, "rejected")._replace(queue="other"), id="other-destination"),
    ],
)
def test_wrong_dead_letter_is_caught(letter):
    assert objections(rejecting(dead(5, "rejected"), letter)) == ["wrongly dead-lettered"]


def test_higher_priority_may_overtake():
    assert objections(ranked_backlog(1, 6, 3, 2)) == []


def test_reordering_within_a_priority_is_caught():
    assert objections(ranked_backlog(6, 1, 3, 2)) == ["reordered", "stored out of order"]


def test_ignored_priority_is_caught_where_it_is_strict():
    assert objections(ranked_backlog(1, 6, 2, 3)) == ["priority ignored"]
    assert objections(ranked_backlog(1, 6, 2, 3, is_strict=False)) == []


def test_message_without_a_confirm_may_arrive_too_late_for_its_priority():
    history = ranked_backlog(1, 6, 2, 3)
    history.outcomes[message(3)] = Outcome.NACKED

    assert objections(history) == []


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [([1, 3], "lost"), ([1, 2, 2, 3], "stored twice"), ([2, 3, 1], "stored out of order")],
)
def test_conversion_excuses_nothing(numbers, kind):
    history = history_of(*map(flagged, numbers))
    history.backlogs.add("queue")
    history.converted.add("queue")

    assert objections(history) == [kind]


@pytest.mark.parametrize("odd", [{"orders": "error 404"}, {}], ids=["different", "missing"])
def test_unequal_catalogs_are_caught(odd):
    catalogs = {"one": {"orders": "present"}, "two": {"orders": "present"}, "three": odd}

    assert objections(History(catalogs=catalogs)) == ["catalogs differ"]


def test_failure_to_recover_is_reported():
    assert objections(History(failures=["waited for progress"])) == ["failure"]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_bug_can_still_be_planted_in_the_source(bug):
    assert bug.wrong in bug.plant((ROOT / bug.path).read_text())
