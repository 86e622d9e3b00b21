"""What all servers share: a port, a data folder and the faults that they can be given."""

from abc import ABC, abstractmethod
from typing import Self

from celery_mongobeat.dev import warden
from harness.ports import Port
from harness.process import Process


class Server(ABC):
    """Started by `with` or `start()`. It keeps its port and its data until `close()`."""

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.folder = warden.temporary_folder(self.name)
        self._port = Port()
        self.port = self._port.number
        self._process: Process | None = None

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def fresh_url(self) -> str:
        """The URL of an empty database or virtual host that nobody else uses."""

    @abstractmethod
    def _launch(self) -> Process: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    @property
    def process(self) -> Process:
        assert self._process is not None, f"{self.name} was never started"
        return self._process

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.alive

    def start(self, *, wait: bool = True) -> Self:
        """Start it unless it runs, and wait until it answers."""
        if not self.alive:
            self._process = self._launch()
        if wait:
            self.process.wait_until(self._answers, 120, f"an answer from {self.name}")
        return self

    def stop(self) -> None:
        """Shut it down cleanly."""
        self.process.terminate()

    def kill(self) -> None:
        self.process.kill()

    def freeze(self) -> None:
        """Connections stay open, and nothing answers."""
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def restart(self) -> None:
        self.stop()
        self.start()

    def log(self) -> str:
        return self.process.log()

    def close(self) -> None:
        if self._process is not None:
            self.kill()
        self._port.release()
        warden.remove_folder(self.folder)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()
