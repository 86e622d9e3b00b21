"""Sessions in Redis. Each is one list: its state, and then its receipts.

The list expires on Redis's own clock, and a publish needs it. So a node that wakes late cannot outlive the
receipts, and a Redis that evicts them takes the session along. The state names the server's run and its line
of replication: after a restart or a failover, the list may be an older copy.
"""

from collections.abc import Sequence
from typing import Any

from ...ticks.receipts import Receipts
from ...timing import RECEIPTS_KEPT_MS

#: What `publish` answers, unless it is an error, in which case Redis has none of the messages.
PUBLISHED, CLOSED, PARTLY = 1, 0, 2
#: Lua passes about 8,000 arguments at most.
MAX_MESSAGES = 2000

_SERVER = """
local run = string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')
local server = run .. (string.match(redis.call('INFO', 'replication'), 'master_replid:(%w+)') or '')
"""
# It also tries the commands that the other scripts need, which an ACL may forbid.
_OPEN = f"""{_SERVER}
redis.call('LINDEX', KEYS[1], 0)
redis.call('LRANGE', KEYS[1], 0, 0)
redis.call('RPOP', KEYS[1])
redis.call('PEXPIRE', KEYS[1], redis.call('LLEN', KEYS[1]) + 1)
redis.call('RPUSH', KEYS[1], 'closed')
redis.call('PEXPIRE', KEYS[1], ARGV[1])
redis.call('LSET', KEYS[1], 0, 'open ' .. server)
"""
_IS_OPEN = f"""{_SERVER}
return redis.call('LINDEX', KEYS[1], 0) == 'open ' .. server and 1 or 0
"""
_CLOSE = f"""{_SERVER}
local state = redis.call('LINDEX', KEYS[1], 0)
if not state then return {{0, {{}}}} end
local opened_on = string.match(state, ' (%w+)') or ''
redis.call('LSET', KEYS[1], 0, 'closed ' .. opened_on)
return {{opened_on == server and 1 or 0, redis.call('LRANGE', KEYS[1], 1, -1)}}
"""
# KEYS: the session, and the queues. ARGV: the receipt, how many topics, the topics, and the messages.
# Redis undoes nothing when a command fails. So LLEN first finds a key of another type, and the receipt is the
# first write, which is the one that a full Redis refuses.
_PUBLISH = f"""
local state = redis.call('LINDEX', KEYS[1], 0)
if not state or string.sub(state, 1, 4) ~= 'open' then return {CLOSED} end
for i = 2, #KEYS do redis.call('LLEN', KEYS[i]) end
redis.call('RPUSH', KEYS[1], ARGV[1])
local first, done, failure = 3 + ARGV[2], 0, nil
local function try(...)
    local reply = redis.pcall(...)
    if type(reply) == 'table' then failure = reply else done = done + 1 end
end
for i = 2, #KEYS do try('LPUSH', KEYS[i], unpack(ARGV, first)) end
for i = 3, first - 1 do
    for j = first, #ARGV do try('PUBLISH', ARGV[i], ARGV[j]) end
end
if not failure then return {PUBLISHED} end
if done == 0 then
    redis.call('RPOP', KEYS[1])
    return failure
end
redis.call('LSET', KEYS[1], -1, '?' .. ARGV[1])
return {PARTLY}
"""


def open_session(client: Any, key: str) -> None:
    client.eval(_OPEN, 1, key, RECEIPTS_KEPT_MS)


def ask_if_open(pipeline: Any, key: str) -> None:
    pipeline.eval(_IS_OPEN, 1, key)


def close_session(client: Any, key: str) -> Receipts:
    is_same_server, lines = client.eval(_CLOSE, 1, key)
    texts = [line.decode() if isinstance(line, bytes) else line for line in lines]
    return Receipts(texts, is_complete=bool(is_same_server))


def publish(
    pipeline: Any,
    key: str,
    receipt: str,
    queues: Sequence[str],
    topics: Sequence[str],
    payloads: Sequence[str],
) -> None:
    """Each message goes to all of the queues and topics. Kombu adds no prefix to these names."""
    pipeline.eval(_PUBLISH, 1 + len(queues), key, *queues, receipt, len(topics), *topics, *payloads)
