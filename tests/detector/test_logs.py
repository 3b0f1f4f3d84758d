import json
import subprocess
import sys

SCRIPT = """
import logging, pathlib
from detector.logs import setup_logging
setup_logging()
logging.getLogger("aiokafka").info("chatter")
log = logging.getLogger("detector.kafka")
log.info("two\\nlines %s", "\\x1b[2J", extra={"shard": 3, "path": pathlib.Path("a")})
try:
    1 / 0
except ZeroDivisionError:
    log.exception("failed")
"""


def test_nothing_that_is_logged_breaks_out_of_its_line():
    written = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    first, second = map(json.loads, written.splitlines())
    assert "\x1b" not in written
    assert (first["message"], first["shard"], first["path"]) == ("two\nlines \x1b[2J", 3, "a")
    assert second["level"] == "error"
    assert "ZeroDivisionError" in second["exception"]
