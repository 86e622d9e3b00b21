"""Does what a page of the manual says, with real processes, as a reader would."""

import itertools
import os
import re
import shlex
import tomllib

from celery_mongobeat import Client
from harness import wait_for
from tests.manual_pages import ROOT, blocks, read


class Reader:
    """`addresses` maps each address on the page to one of the test's own."""

    def __init__(self, page, cluster, client: Client, addresses):
        self.cluster, self.client, self.started = cluster, client, {}
        self.text = read(page)
        for printed, real in addresses.items():
            self.text = self.text.replace(printed, real)
        self.unread = blocks(self.text)
        for block in self.unread:
            assert not re.search(r"://(?!127\.0\.0\.1:)", block.text), f"An address is left in {block}"

    def take(self, *headings):
        """The blocks under the headings that start in these ways."""
        taken = [block for block in self.unread if block.heading.startswith(headings)]
        self.unread = [block for block in self.unread if block not in taken]
        assert taken, f"No code is under {headings}"
        return taken

    def follow(self, *headings):
        """Blocks of Python's prompt that follow each other are one session."""
        for language, group in itertools.groupby(self.take(*headings), lambda block: block.language):
            texts = [block.text for block in group]
            for text in ["\n".join(texts)] if language == "pycon" else texts:
                getattr(self, f"_follow_{language}")(text)

    def run(self, words):
        match words:
            case ["export", assignment]:
                self.cluster.env.update([assignment.split("=", 1)])
            case ["pip", "install", target]:  # test_packaging.py installs the package for real.
                extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
                assert target in {".", *(f".[{extra}]" for extra in extras)}
            case [script] if script.startswith("scripts/"):  # CI runs these by themselves.
                assert os.access(ROOT / script, os.X_OK)
            case ["celery", "-A", _, "beat", *_]:
                self._start_beat(words[1:])
            case ["celery", "-A", _, "worker"]:
                self._start("worker", [*words[1:], "--concurrency", "1"]).wait_for_log("[queues]")
            case ["celery", "-A", _, "mongobeat", "dev"]:
                pass  # test_packaging.py runs this very command, from the wheel.
            case ["celery", "mongobeat", "serve"]:
                self._start("serve", [*words[1:], "--port", "0"]).wait_for_log("Dashboard: ")
            case ["celery", *arguments]:
                return _output(self.cluster.celery(*arguments))
            case _:
                raise AssertionError(f"No reader could follow {words}")

    def _start(self, kind, arguments):
        self.started.setdefault(kind, []).append(process := self.cluster.celery(*arguments))
        return process

    def _start_beat(self, arguments):
        before = {node.id for node in self.client.nodes()}
        self._start("beat", arguments).wait_until(
            lambda: {node.id for node in self.client.nodes()} - before and list(self.client.jobs()),
            timeout=60,
            what="the node and its jobs",
        )

    def _follow_sh(self, text):
        for line in text.splitlines():
            self.run(shlex.split(line, comments=True))

    def _follow_console(self, text):
        """The command only reads, and is repeated until its output fits. An ellipsis stands for anything."""
        command, _, shown = text.removeprefix("$ ").partition("\n")
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
        wait_for(
            lambda: re.fullmatch(pattern, " ".join(self.run(shlex.split(command)).split())),
            what=f"{command} to print {shown}",
        )

    def _follow_python(self, text):
        if named := re.match(r"# (At the end of )?(\w+\.py)\n", text):
            with (self.cluster.folder / named[2]).open("a" if named[1] else "w", encoding="utf-8") as file:
                file.write(text)
        else:
            _output(self.cluster.python("-c", text))

    def _follow_pycon(self, text):
        (self.cluster.folder / "session.txt").write_text(text, encoding="utf-8")
        _output(self.cluster.python("-m", "doctest", "session.txt"))


def _output(process):
    assert process.wait() == 0, process.log()
    return process.log()
