"""Rejects concurrent use of an agent."""

from threading import RLock


class NonBlockingLock:
    """A reentrant lock that raises instead of waiting: two threads would interleave their steps."""

    def __init__(self) -> None:
        self._lock = RLock()

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            raise RuntimeError(
                "another thread is using this agent. Give each thread an agent of its own "
                "(copy.deepcopy makes one), or step many histories at once with agent.streams(n)."
            )

    def __exit__(self, *_: object) -> None:
        self._lock.release()
