"""Runs `crewtrace ui --store STORE` with its engine kept running, which a page would start anew."""

import sys

from crewtrace.cli import main
from crewtrace.store.database import reading
from tests.support.warm_store import warm

if __name__ == "__main__":
    store = sys.argv[sys.argv.index("--store") + 1]
    with reading(store) if store.startswith("chdb://") else warm():
        main()
