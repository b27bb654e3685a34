"""Publishes and settlements that wait for `tx.commit`."""

import pytest
from pika import spec

from harness.amqp import (
    Inbox,
    bodies_of,
    channel_error,
    drain,
    get,
    get_all,
    message_count,
    no_exchange,
    numbered,
    publish,
    round_trip,
)


@pytest.fixture
def tx(consumer):
    consumer.tx_select()
    return consumer


@pytest.fixture
def work(declare):
    return declare("work")


@pytest.fixture
def holding(tx, publisher, work):
    """A transactional channel that holds messages 0 to 2 of `work`, under tags 1 to 3."""
    publish(publisher, work, numbered(3))
    get_all(tx, work, auto_ack=False)
    return tx


def test_publishes_appear_at_the_commit_in_order(tx, home, declare, work):
    other = declare("other")
    for body in numbered(3):
        publish(tx, work, [body])
        publish(tx, other, [body])
    assert (message_count(tx, work), message_count(tx, other)) == (0, 0)

    tx.tx_commit()
    assert bodies_of(get_all(home, work)) == bodies_of(get_all(home, other)) == numbered(3)


def test_rollback_drops_only_the_open_transaction(tx, home, work):
    publish(tx, work, [b"first"])
    tx.tx_commit()
    publish(tx, work, [b"dropped"])
    tx.tx_rollback()
    publish(tx, work, [b"second"])
    tx.tx_commit()

    assert bodies_of(get_all(home, work)) == [b"first", b"second"]


def test_large_transaction_commits_whole(tx, home, work):
    bodies = numbered(1000, size=4096)
    publish(tx, work, bodies)
    tx.tx_commit()

    assert message_count(home, work) == len(bodies)
    assert bodies_of(Inbox(home, work, auto_ack=True).take(len(bodies))) == bodies


def test_empty_transactions_and_a_second_select_change_nothing(tx, home, queue):
    tx.tx_commit()
    tx.tx_rollback()
    publish(tx, queue, [b"kept"])
    tx.tx_select()
    tx.tx_commit()

    assert bodies_of(get_all(home, queue)) == [b"kept"]


def test_close_rolls_back_publishes_and_acks(holding, home, work):
    publish(holding, work, [b"dropped"])
    holding.basic_ack(2)
    holding.close()

    assert bodies_of(drain(home, work, 3)) == numbered(3)


def test_committed_acks_are_final(holding, home, work):
    holding.basic_ack(2, multiple=True)
    holding.tx_commit()
    holding.close()

    assert bodies_of(drain(home, work, 1)) == [b"2"]


def test_rollback_makes_tags_unacked_again_without_requeueing(holding, home, work):
    holding.basic_ack(1)
    holding.basic_reject(2)
    holding.tx_rollback()
    assert message_count(holding, work) == 0

    holding.basic_ack(2, multiple=True)
    holding.tx_commit()
    holding.close()
    assert bodies_of(drain(home, work, 1)) == [b"2"]


def test_requeue_and_rejection_wait_for_the_commit(tx, declare, publisher, dead, to_dead):
    queue = declare(**to_dead)
    publish(publisher, queue, [b"requeued", b"rejected"])
    tx.basic_reject(get(tx, queue).tag, requeue=True)
    tx.basic_nack(get(tx, queue).tag, requeue=False)
    assert (message_count(tx, queue), message_count(tx, dead)) == (0, 0)

    tx.tx_commit()
    assert bodies_of(drain(tx, queue, 1) + drain(tx, dead, 1)) == [b"requeued", b"rejected"]


def test_ack_makes_room_only_at_the_commit(tx, publisher, work):
    publish(publisher, work, numbered(2))
    tx.basic_qos(prefetch_count=1)
    inbox = Inbox(tx, work)
    tx.basic_ack(inbox.take(1)[0].tag)
    inbox.take_exactly(0)

    tx.tx_commit()
    assert bodies_of(inbox.take_exactly(1)) == [b"1"]


def test_recover_leaves_out_what_the_transaction_has_settled(holding, work):
    holding.basic_ack(1)
    holding.basic_recover(requeue=True)

    assert bodies_of(drain(holding, work, 2)) == [b"1", b"2"]


@pytest.mark.parametrize("tag", [1, 99], ids=["repeated", "never-issued"])
def test_unknown_tag_is_refused_before_the_commit(holding, tag):
    holding.basic_ack(1)

    with channel_error(406, f"PRECONDITION_FAILED - unknown delivery tag {tag}"):
        holding.basic_ack(tag)
        round_trip(holding)


def test_missing_exchange_is_refused_before_the_commit(tx, name):
    with no_exchange(name):
        tx.basic_publish(name, "", b"body")
        round_trip(tx)


def test_message_is_routed_when_published_not_when_committed(tx, home, exchange, declare):
    early, late = declare("early"), declare("late")
    home.queue_bind(early, exchange, "key")
    tx.basic_publish(exchange, "key", b"body")
    round_trip(tx)
    home.queue_unbind(early, exchange, "key")
    home.queue_bind(late, exchange, "key")
    tx.tx_commit()

    assert (message_count(home, early), message_count(home, late)) == (1, 0)


@pytest.mark.warren_only
def test_commit_succeeds_when_a_queue_has_been_deleted(tx, home, declare, work):
    deleted = declare("deleted")
    publish(tx, deleted, [b"lost"])
    publish(tx, work, [b"kept"])
    round_trip(tx)
    home.queue_delete(deleted)
    tx.tx_commit()

    assert bodies_of(get_all(home, work)) == [b"kept"]


def test_mandatory_message_is_returned_at_the_commit(raw, name):
    raw.call(spec.Tx.Select())
    raw.publish(name, b"rolled back", mandatory=True)
    raw.call(spec.Tx.Rollback())
    raw.publish(name, b"committed", mandatory=True)
    raw.call(spec.Basic.Qos())

    raw.send(spec.Tx.Commit())
    assert raw.expect(spec.Basic.Return).reply_code == 312
    assert raw.read_content().body == b"committed"
    raw.expect(spec.Tx.CommitOk)


@pytest.mark.warren_only(on="quorum")
def test_commit_fails_when_a_queue_refuses_a_message(tx, home, declare):
    queue = declare(max_length=1, overflow="reject-publish")
    publish(tx, queue, numbered(2))

    with channel_error(406, "PRECONDITION_FAILED - partial tx completion"):
        tx.tx_commit()
    assert bodies_of(get_all(home, queue)) == [b"0"]


@pytest.mark.parametrize("method", [spec.Tx.Commit, spec.Tx.Rollback], ids=["commit", "rollback"])
def test_ending_a_transaction_needs_a_select(raw, method):
    raw.send(method())

    raw.expect_channel_error(406, "PRECONDITION_FAILED - channel is not transactional")


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (spec.Tx.Select, spec.Confirm.Select, "cannot switch from tx to confirm mode"),
        (spec.Confirm.Select, spec.Tx.Select, "cannot switch from confirm to tx mode"),
    ],
    ids=["tx-first", "confirm-first"],
)
def test_transactions_and_confirms_exclude_each_other(raw, first, second, reason):
    raw.call(first())
    raw.send(second())

    raw.expect_channel_error(406, f"PRECONDITION_FAILED - {reason}")
