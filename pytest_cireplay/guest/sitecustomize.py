"""Loads the probe. Each interpreter of a cell has a link to this file, which its environments inherit."""

import os
import sys

_directory = os.path.dirname(os.path.realpath(__file__))
if sys.version_info >= (3, 7):
    sys.path.insert(0, os.path.dirname(_directory))
    _probe = __import__("_cireplay_probe")
    del sys.path[0]
    _probe.start(_directory)
