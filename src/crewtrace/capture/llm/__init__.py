from crewtrace.capture.patches import Patches


def install(patches: Patches) -> None:
    pass
