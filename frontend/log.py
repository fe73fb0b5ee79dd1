"""Messages for the topics that STEPWELL_LOG names, separated by commas."""

import os
import sys


def is_logged(topic: str) -> bool:
    return topic in map(str.strip, os.environ.get("STEPWELL_LOG", "").split(","))


def log(topic: str, message: str) -> None:
    if is_logged(topic):
        print(f"stepwell: {message}", file=sys.stderr)
