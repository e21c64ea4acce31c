"""The faults. Each is a context: broken inside, mended on the way out."""

from contextlib import ExitStack, contextmanager
from functools import partial

from tests.harness.processes import eventually


@contextmanager
def _killed(*processes):
    for process in processes:
        process.kill()
    yield
    for process in processes:
        process.spawn()


@contextmanager
def _frozen(process):
    process.freeze()
    yield
    process.thaw()


@contextmanager
def _isolated(etcd, member):
    etcd.isolate(member)
    yield
    etcd.rejoin()


@contextmanager
def _losing(proxies, *, requests):
    for proxy in proxies:
        proxy.cut() if requests else proxy.drop_replies()
    yield
    for proxy in proxies:
        proxy.heal()
        proxy.sever()


class Breakage:
    """`routes` holds each replica's proxies to the members."""

    def __init__(self, fleet, routes, random):
        self._fleet, self._etcd, self._routes, self._random = fleet, fleet.etcd, routes, random
        isolated = partial(_isolated, self._etcd)
        self._of_members = {
            "leader killed": lambda: _killed(self._leader()),
            "leader frozen": lambda: _frozen(self._leader()),
            "leader cut off": lambda: isolated(self._leader()),
            "follower killed": lambda: _killed(self._follower()),
            "follower frozen": lambda: _frozen(self._follower()),
            "follower cut off": lambda: isolated(self._follower()),
        }
        self._of_replicas = {
            "replica killed": lambda: _killed(random.choice(fleet.replicas)),
            "replica frozen": lambda: _frozen(random.choice(fleet.replicas)),
            "replica cut off": lambda: _losing(random.choice(routes), requests=True),
            "replies dropped": lambda: _losing(random.choice(routes), requests=False),
        }
        self._faults = self._of_members | self._of_replicas
        self._faults["everything killed"] = lambda: _killed(*fleet.replicas, *self._etcd.members)

    def rounds(self):
        """The names of the faults to inflict together. Five rounds do each sort of harm."""
        members, replicas = list(self._of_members), list(self._of_replicas)
        while True:
            for chosen in (members[:3], members[3:]):
                pairs = zip(self._shuffled([*chosen, None]), self._shuffled(replicas), strict=True)
                yield from ([name for name in pair if name] for pair in pairs)
                yield ["everything killed"]

    @contextmanager
    def inflicted(self, names):
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(self._faults[name]())
            yield

    def _shuffled(self, items):
        return self._random.sample(items, len(items))

    def _leader(self):
        return eventually(self._etcd.leader, 30)

    def _follower(self):
        leader = self._leader()
        return self._random.choice([it for it in self._etcd.members if it is not leader])
