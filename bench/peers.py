"""The same two fixed windows on Redis, with hiredis. Each function makes a `check(key)`."""

import limits
import limits.aio.storage
import limits.aio.strategies
import redis.asyncio
from redis.utils import HIREDIS_AVAILABLE

from .rig import BURST, SUSTAINED

assert HIREDIS_AVAILABLE

HOURLY, DAILY = limits.RateLimitItemPerHour(BURST), limits.RateLimitItemPerDay(SUSTAINED)
CONNECTIONS = 512

BOTH_OR_NEITHER = """
for i = 1, 2 do
  if tonumber(redis.call('GET', KEYS[i]) or '0') >= tonumber(ARGV[i]) then return 0 end
end
for i = 1, 2 do
  if redis.call('INCR', KEYS[i]) == 1 then redis.call('EXPIRE', KEYS[i], ARGV[i + 2]) end
end
return 1
"""


def sync_limits(url):
    storage = limits.storage.RedisStorage(url, max_connections=CONNECTIONS)
    hit = limits.strategies.FixedWindowRateLimiter(storage).hit
    return lambda key="hot": hit(HOURLY, key) and hit(DAILY, key)


def async_limits(url):
    storage = limits.aio.storage.RedisStorage(
        f"async+{url}", implementation="redispy", max_connections=CONNECTIONS
    )
    hit = limits.aio.strategies.FixedWindowRateLimiter(storage).hit

    async def check(key="hot"):
        return await hit(HOURLY, key) and await hit(DAILY, key)

    return check


def async_lua(url):
    digest = redis.Redis.from_url(url).script_load(BOTH_OR_NEITHER)
    evalsha = redis.asyncio.Redis.from_url(url, max_connections=CONNECTIONS).evalsha
    return lambda key="hot": evalsha(
        digest, 2, f"b:{key}", f"s:{key}", BURST, SUSTAINED, 3600, 86400
    )
