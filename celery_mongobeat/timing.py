"""Every duration of the protocol, and how they depend on each other.

Nodes and workers of different releases run side by side and count on each other's values. Before you
change one, check the assertions at the end against the last release's values too.
"""

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

# Calls to servers.

#: A node or a worker gives up on one call to MongoDB after this long.
MONGO_CALL_MS = 3000
#: A node gives up on one exchange with the broker after this long.
BROKER_CALL_MS = 3000
#: A node's pause before it tries a server again that has just failed.
OUTAGE_RETRY_MS = 250

# A claim.

#: How long a claimed tick belongs to its node, when both servers are near. `ownership_ms` adds the distance.
OWNERSHIP_MS = 5000
#: The part of the ownership that a node keeps for the write that confirms a tick or gives it back.
CONFIRM_MS = 1000
#: A node sizes its batches so that claiming one, or publishing one, takes about this long.
BATCH_MS = 500
#: A node waits this long for users' code, and then goes on with the other jobs.
USER_CODE_WAIT_MS = 2000
#: Users' code that has not returned after this long is reported as hung, while its tick is still owned.
USER_CODE_HUNG_MS = OWNERSHIP_MS - CONFIRM_MS - BATCH_MS
#: For this long, other nodes leave alone a job that hangs on one node. Then one of them may try it.
HUNG_JOB_AVOIDED_MS = 5 * MINUTE_MS
#: The longest pause before a publish that failed is repeated.
REPUBLISH_MAX_MS = 10 * SECOND_MS
#: A send that no live node can repeat is given up after this long.
ABANDONED_MS = MINUTE_MS
#: Nodes claim nothing on a row for this long after an operator has lost a race for it.
EDIT_PRIORITY_MS = 2000

# Receipts.

#: A session takes new claims for this long, and then stays open as long again.
SESSION_MS = 2 * MINUTE_MS
#: How long receipts are kept. A send that nobody has taken over by then is unconfirmed.
RECEIPTS_KEPT_MS = HOUR_MS
#: A node repeats a send to an SQS FIFO queue for this long. SQS drops a repeat for a minute longer.
DEDUPLICATED_MS = 4 * MINUTE_MS
#: How long the marker lasts whose absence shows that the broker has lost its data. Nodes renew it.
LOSS_MARKER_MS = 2 * DAY_MS
#: For this long, runs that the broker has lost wait for a guarded worker on their queue.
LOSS_KEPT_MS = DAY_MS

# Finding work.

#: How often a node asks the index for rows that will soon be due.
POLL_MS = 500
#: How far ahead it asks. Two polls may be late before a tick is.
LOOKAHEAD_MS = 3 * POLL_MS

# Which nodes are live.

#: How often a node says that it is live, and reads MongoDB's clock.
ANNOUNCE_MS = 2000
#: After an outage, a node waits this long before it takes another's silence for death. The others were
#: cut off as well, and need the time to announce themselves and to confirm what they had claimed.
SETTLING_MS = ANNOUNCE_MS + 1000
#: A node that has not announced itself for this long is not live.
SILENCE_MS = 15 * SECOND_MS
#: A tick that is still unsent after this long makes its job overdue.
OVERDUE_MS = MINUTE_MS

#: How often a guarded worker says that it is live, and one of them asks which other workers there are.
WORKER_ANNOUNCE_MS = 10 * SECOND_MS
#: A worker that has not been heard of for this long is not live.
WORKER_SILENCE_MS = 35 * SECOND_MS
#: A task that a guarded worker has recorded is followed as a step for this long after that worker has gone.
WORKER_REMEMBERED_MS = 7 * DAY_MS

# A run.

#: A worker's pause before it repeats a heartbeat or a renewal that failed.
HEARTBEAT_RETRY_MS = 500
#: The guard waits this long before it takes a run over from a worker whose heartbeat has lapsed.
LAPSE_GRACE_MS = 2500
#: How often a holder asks whether its lease was released or replaced.
LEASE_WATCH_MS = 2000
#: A start mark outlives its run's last heartbeat by at least this.
START_MARK_MIN_MS = 10 * MINUTE_MS
#: How long Redis keeps an unacknowledged message from other workers, unless the app says otherwise.
VISIBILITY_TIMEOUT_MS = HOUR_MS
#: The guard repeats a call that failed sooner than this. After a slower failure it puts the message off.
QUICK_FAILURE_MS = 1000
#: A worker tries for this long to record an outcome that MongoDB has missed.
LATE_OUTCOME_MS = HOUR_MS
#: A node repeats a send for this long at most, and makes the run's start mark last as long.
REPEAT_WINDOW_MS = 7 * DAY_MS
#: How long the row of an unregistered job stays, to stop a slow node's upsert from bringing the job back.
TOMBSTONE_MS = 7 * DAY_MS

#: How often a node looks after each run that has steps.
WORKFLOW_LOOK_MS = 2000
#: While steps wait, a node renews their run's lease by this much at least, for it may die.
WORKFLOW_HELD_MS = MINUTE_MS
#: While a run lasts, the record of a step that has ended stays for this long.
STEP_KEPT_MS = 30 * DAY_MS

# Trouble and alerts.

#: How often one node looks for jobs whose trouble has begun or ended.
MONITOR_MS = 2000
#: How often it looks for what no write shows: jobs that are overdue, slow runs, and a step of the clock.
SURVEY_MS = 10 * SECOND_MS
#: How often it checks whether a stalled job still is. It asks less often once no worker has come for long.
STALL_RECHECK_MS = 10 * SECOND_MS
#: MongoDB's clock has stepped back if it is this far behind what it has shown.
CLOCK_STEP_MS = 2000
#: A live node that a majority of MongoDB's members has not heard of for this long can claim nothing.
NO_MAJORITY_MS = 8 * SECOND_MS
#: A receiver gets at most one message in this time. The alerts in between share the next.
MESSAGE_GAP_MS = 15 * SECOND_MS
#: A flapping job has recovered when it has been well for this long.
FLAP_CALM_MS = 15 * MINUTE_MS
#: A job that has been well for this long is no longer suspected of flapping.
FLAP_MEMORY_MS = HOUR_MS
#: A job in trouble is taken for removed when no node has declared it for this long.
ORPHAN_CALM_MS = MINUTE_MS
#: Until then, how often a node checks whether it has been declared again.
ORPHAN_RECHECK_MS = 10 * SECOND_MS
#: An alert that a receiver has not taken after this long is dropped.
ALERT_KEPT_MS = DAY_MS
#: How often the ping URL is fetched.
PING_MS = MINUTE_MS


def start_mark_ms(visibility_timeout_ms: int, *, acks_late: bool) -> int:
    """How long a start mark outlasts its run. A broker may repeat the message, and the copy may queue."""
    return max(2 * visibility_timeout_ms, 2 * VISIBILITY_TIMEOUT_MS, DAY_MS if acks_late else 0)


def ownership_ms(mongo_round_trip_ms: float, broker_round_trip_ms: float) -> int:
    """The ownership that a node asks for. The row stores its end, so every release honours it.

    Between a claim and its confirmation a node may also announce itself, poll, and claim the next batch.
    That makes up to ten round trips to MongoDB, and four to the broker for this batch and the one before.
    """
    distance_ms = 10 * mongo_round_trip_ms + 4 * broker_round_trip_ms
    return OWNERSHIP_MS + min(round(distance_ms), ABANDONED_MS // 2)


# A claim that MongoDB answers at the last moment can still be published and confirmed.
assert MONGO_CALL_MS + BATCH_MS + CONFIRM_MS < OWNERSHIP_MS
# So can the rest of a batch in which users' code hangs, which waits behind one other batch.
assert USER_CODE_WAIT_MS + 2 * BATCH_MS + CONFIRM_MS < OWNERSHIP_MS
assert USER_CODE_WAIT_MS < USER_CODE_HUNG_MS
# A node knows a row before the row is due.
assert POLL_MS < LOOKAHEAD_MS
# When an outage ends, every live node and worker has spoken before anyone judges their silence.
assert OUTAGE_RETRY_MS + ANNOUNCE_MS < SETTLING_MS
assert min(SETTLING_MS, LAPSE_GRACE_MS) > HEARTBEAT_RETRY_MS
# One call that times out does not make a live node look dead.
assert ANNOUNCE_MS + MONGO_CALL_MS + SETTLING_MS < SILENCE_MS
# A send is abandoned only when its owner is surely gone, and never after its start mark could be.
assert max(ownership_ms(MONGO_CALL_MS, BROKER_CALL_MS), SILENCE_MS) < ABANDONED_MS < START_MARK_MIN_MS
# A message that comes as late as it may still finds its session open, and no session expires in use.
assert ownership_ms(MONGO_CALL_MS, BROKER_CALL_MS) + ABANDONED_MS < SESSION_MS < RECEIPTS_KEPT_MS / 2
# A tombstone still holds the pending ticks that a node may finish.
assert REPEAT_WINDOW_MS <= TOMBSTONE_MS
