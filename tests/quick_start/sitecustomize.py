"""Python imports this when it starts, in each process that the tests launch.

Importing pandas or torch makes a million objects, none of which is garbage. Collecting less often,
and not at all on exit, takes a fifth off the time of a short process.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
