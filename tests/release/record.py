"""Has the release itself write the golden values: `PYTHONPATH=tools python -m tests.release.record`.

Run it after a change to what is observed. It never runs today's package, so it cannot hide a change there.

If the release has a format that `tests/fixtures` lacks, this also writes that format's database and export.
"""

import json
import sys
from pathlib import Path

from harness import Cluster, Mongo, Redis, release_env, unpack_release
from tests.release.golden import FOLDER


def main():
    sys.path.insert(0, str(unpack_release()))
    # The harness has imported today's package, to start servers with.
    for name in [name for name in sys.modules if name.partition(".")[0] == "celery_mongobeat"]:
        del sys.modules[name]
    import celery_mongobeat
    from tests.release import stored, surface
    from tests.release.scenario import Scenario

    assert Path(celery_mongobeat.__file__).is_relative_to(unpack_release())
    values = {"names": surface.names(), "commands": surface.commands(), "settings": surface.settings()}
    with Mongo() as mongo, Redis() as redis, Cluster(release_env()) as cluster:
        url = mongo.fresh_url()
        values["scenario"] = Scenario(cluster, url, redis.fresh_url()).play()
        for process in cluster.processes:
            process.kill()
        stored.write_new_format(url)
        values["stored"] = {
            f"{kind}, format {number}": read(number, mongo.fresh_url())
            for kind, read in (("database", stored.read_database), ("export", stored.read_export))
            for number in stored.NAMESPACES
        }
    FOLDER.mkdir(exist_ok=True)
    for name, value in values.items():
        (FOLDER / f"{name}.json").write_text(_text(value) + "\n", encoding="utf-8")


def _text(value, depth=0):
    """JSON with one line for each thing that is pinned. Inside a line, keys keep their order."""
    if depth == 2 or not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    indent = " " * (depth + 1)
    lines = [f"{indent}{_text(key)}: {_text(value[key], depth + 1)}" for key in sorted(value)]
    return "{\n" + ",\n".join(lines) + f"\n{' ' * depth}}}"


if __name__ == "__main__":
    main()
