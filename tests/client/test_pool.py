"""The pool's rules, on a clock that the test moves."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from sluicegate import TLS, ChannelPool, ClientClosed, Credentials


class FakeChannel:
    def __init__(self, target, credentials):
        self.target, self.credentials, self.closes = target, credentials, 0

    def close(self):
        self.closes += 1


class FakeTime:
    def __init__(self):
        self.now, self.timer = 0.0, None

    def call_later(self, delay, callback):
        assert self.timer is None, "the pool needs only one timer"
        self.timer = self.now + delay, callback
        return self

    def cancel(self):
        self.timer = None

    def run_timer(self):
        (self.now, callback), self.timer = self.timer, None
        callback()


@pytest.fixture
def time():
    return FakeTime()


def make_pool(time, idle_timeout=60):
    return ChannelPool(
        idle_timeout=idle_timeout,
        factory=FakeChannel,
        clock=lambda: time.now,
        call_later=time.call_later,
    )


@pytest.fixture
def pool(time):
    return make_pool(time)


def use(pool, target="a", credentials=None):
    with pool.channel(target, credentials) as channel:
        return channel


def test_nested_borrows_differ_and_the_last_released_is_reused_first(pool):
    with pool.channel("a") as outer, pool.channel("a") as inner:
        assert outer is not inner
    with pool.channel("a") as first, pool.channel("a") as second:
        assert (first, second) == (outer, inner)


def test_channels_are_kept_by_target(pool):
    a, b = use(pool, "a"), use(pool, "b")
    assert (a.target, b.target) == ("a", "b")
    assert (use(pool, "a"), use(pool, "b")) == (a, b)


def test_a_channel_serves_only_equal_credentials(pool):
    def identities():
        alice, bob = (TLS(cert=b"-----BEGIN " + it, key=b"-----BEGIN") for it in (b"a", b"b"))
        return [None, TLS(), alice, bob, Credentials(token="a"), Credentials(token="b")]

    channels = [use(pool, "a", each) for each in identities()]
    assert len(set(channels)) == 6
    assert [use(pool, "a", each) for each in identities()] == channels


def test_expiry_counts_from_release_and_includes_the_exact_time(pool, time):
    with pool.channel("a") as channel:
        time.now = 100
    time.now = 159.5
    assert use(pool) is channel
    time.now += 60
    assert use(pool) is not channel
    assert channel.closes == 1


@pytest.mark.parametrize("idle_timeout", [-1, 0])
def test_no_idle_time_expires_at_once(time, idle_timeout):
    assert use(make_pool(time, idle_timeout)).closes == 1


def test_a_borrow_closes_other_targets_channels_and_leaves_no_entry(pool, time):
    old = use(pool, "a")
    time.now = 60
    with pool.channel("b"):
        assert (old.closes, pool.stats().targets) == (1, 0)
    with pool.channel("b"):
        assert pool.stats().targets == 0


def test_channels_expire_when_no_call_ever_comes(pool, time):
    first = use(pool, "a")
    time.now = 10
    second = use(pool, "b")
    time.run_timer()
    assert (time.now, first.closes, second.closes) == (60, 1, 0)
    time.run_timer()
    assert (time.now, second.closes, time.timer) == (70, 1, None)


def test_a_failing_close_is_logged_and_the_borrow_goes_on(pool, time, caplog):
    broken, other = use(pool, "a"), use(pool, "b")
    broken.close = lambda: 1 / 0
    time.now = 60
    assert use(pool, "a") is not broken
    assert other.closes == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_block_that_raises_has_its_channel_closed(pool, error):
    with pytest.raises(error), pool.channel("a") as channel:
        raise error
    assert (channel.closes, pool.stats().idle) == (1, 0)


def test_close_ends_idle_channels_now_and_borrowed_ones_on_release(pool, time):
    idle = use(pool, "b")
    with pool.channel("a") as borrowed:
        pool.close()
        pool.close()
        assert (idle.closes, borrowed.closes, time.timer) == (1, 0, None)
    assert borrowed.closes == 1
    with pytest.raises(ClientClosed):
        use(pool)


def test_logs_and_stats_tell_the_same_story(pool, caplog):
    caplog.set_level(logging.DEBUG, "sluicegate.pool")
    use(pool)
    use(pool)
    pool.close()
    events = [message.split()[0] for message in caplog.messages]
    assert events == ["created", "cached", "reused", "cached", "closed"]
    assert pool.stats()[:4] == (1, 1, 2, 1)


def test_no_two_threads_hold_one_channel(pool):
    holders = {}

    def borrow(me):
        for _ in range(500):
            with pool.channel("a") as channel:
                assert holders.setdefault(channel, me) == me
                del holders[channel]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(borrow, range(8)))
    stats = pool.stats()
    assert (stats.created + stats.reused, stats.idle) == (4000, stats.created)
