"""The daemon's log: one JSON object per line. Arguments and environments are never logged."""

import json
import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from vk_schemas.limits import MIB
from vk_schemas.values import now

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"at": now(), "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def log_to(path: Path) -> None:
    handler = RotatingFileHandler(path, maxBytes=10 * MIB, backupCount=3, encoding="utf-8")
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for ours in ("vk_cli", "vk_control_plane"):
        logging.getLogger(ours).setLevel(logging.INFO)
