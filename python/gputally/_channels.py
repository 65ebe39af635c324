"""Counts what a rank has entered in each process group, and what it has sent to and received from each other rank.

When a run stops, these counts show who waits for whom: a rank that is ahead on a channel waits for those behind.
"""

from __future__ import annotations

import sys
from typing import Any

# A heartbeat has the channels that were used last.
MOST_REPORTED = 128


class Channels:
    def __init__(self) -> None:
        # In the order of their last use.
        self.counts: dict[str, int] = {}
        self.members: dict[str, list[int]] = {}

    def enter_group(self, group: Any) -> None:
        name, members = self._look_up(group)
        if members:
            # Groups that were split from one may share a name, but not a first member.
            self._count(f"{name}.{members[0]}")

    def send(self, group: Any, receiver: int) -> None:
        _, members = self._look_up(group)
        if 0 <= receiver < len(members):
            self._count(f"{members[group.rank()]}>{members[receiver]}")

    def receive(self, group: Any, sender: int) -> int | None:
        """Returns the sender's rank in the whole run."""
        _, members = self._look_up(group)
        if not 0 <= sender < len(members):
            return None
        self._count(f"{members[sender]}>{members[group.rank()]}")
        return members[sender]

    def describe(self) -> str:
        latest = list(self.counts.copy().items())[-MOST_REPORTED:]
        return " ".join(f"{channel}={count}" for channel, count in latest)

    def _count(self, channel: str) -> None:
        self.counts[channel] = self.counts.pop(channel, 0) + 1

    def _look_up(self, group: Any) -> tuple[str, list[int]]:
        """Returns no members for a group that torch.distributed did not make."""
        try:
            name = group.group_name
            if name not in self.members:
                self.members[name] = sys.modules["torch.distributed"].get_process_group_ranks(group)
        except (AttributeError, KeyError, RuntimeError, ValueError):
            return "", []
        return name, self.members[name]
