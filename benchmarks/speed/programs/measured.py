"""Run a command, and write what it cost to a file.

A child's peak memory starts from its parent's, so the parent has to be as small as this.
"""

import os
import sys
import time

began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
costs = time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
os.write(int(sys.argv[1]), " ".join(map(str, costs)).encode())
sys.exit(os.waitstatus_to_exitcode(status))
