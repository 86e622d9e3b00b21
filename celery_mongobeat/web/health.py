"""`GET /health`, for uptime monitors. It needs no token, so it says whether all is well and nothing else."""

import threading
import time

from flask import Blueprint

from ..errors import StoreUnavailable
from .board import Board

PATH = "/health"
_REUSED_SECONDS = 1


class _Answer:
    """Callers share one check, so that no rate of requests costs MongoDB more than one a second."""

    def __init__(self, board: Board) -> None:
        self._board, self._lock = board, threading.Lock()
        self._is_healthy, self._good_until = False, 0.0

    def get(self) -> bool:
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._is_healthy = self._check()
                self._good_until = time.monotonic() + _REUSED_SECONDS
            return self._is_healthy

    def _check(self) -> bool:
        try:
            self._board.probe()
            return not self._board.health.of_cluster().problems
        except StoreUnavailable:
            return False


def health_routes(board: Board) -> Blueprint:
    routes, answer = Blueprint("health", __name__), _Answer(board)

    @routes.get(PATH)
    def health() -> tuple[dict[str, bool], int]:
        is_healthy = answer.get()
        return {"healthy": is_healthy}, 200 if is_healthy else 503

    return routes
