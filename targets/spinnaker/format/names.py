"""The one name of each core and link, in every message, listing and drawing."""

from axonc.targets.spinnaker.format.machine import LINK_NAMES


def core_name(x: int, y: int, p: int) -> str:
    return f"core ({x}, {y}, {p})"


def link_name(x: int, y: int, direction: int) -> str:
    return f"link {LINK_NAMES[direction]} of chip ({x}, {y})"
