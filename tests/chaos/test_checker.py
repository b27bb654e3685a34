"""The checker objects to each kind of doctored history, and to nothing that a broker may do."""

import pytest

from chaos.checker import check
from chaos.history import Delivery, History, Message, Outcome, Subscription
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


@pytest.mark.parametrize("odd", [{"orders": "error 404"}, {}], ids=["different", "missing"])
def test_unequal_catalogs_are_caught(odd):
    catalogs = {"one": {"orders": "present"}, "two": {"orders": "present"}, "three": odd}

    assert objections(History(catalogs=catalogs)) == ["catalogs differ"]


def test_failure_to_recover_is_reported():
    assert objections(History(failures=["waited for progress"])) == ["failure"]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_bug_can_still_be_planted_in_the_source(bug):
    assert bug.wrong in bug.plant((ROOT / bug.path).read_text())
