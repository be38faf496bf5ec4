"""What a mapped network takes of the machine."""

import numpy as np

from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.target import Footprint
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.map.mapper import MappedNetwork


def measure_footprint(mapped: MappedNetwork, image: Image, step_seconds: float, loads: MachineLoad) -> Footprint:
    """`step_seconds` and `loads` are what is expected before any run."""
    partition = mapped.partition
    traffic = mapped.traffic
    hops = abs(image.tiles[traffic.source] - image.tiles[traffic.sink]).sum(axis=1)
    return Footprint(
        cores=partition.cores,
        chips=len(np.unique(image.chip)),
        modelled_step_seconds=step_seconds,
        usage=image.usage(),
        loads=loads,
        changes=tuple(partition.problem.circuit.changes),
        figures={
            "messages_if_all_fire": int(traffic.messages.sum()),
            "link_hops_if_all_fire": int(traffic.messages @ hops),
            "synapse_words": len(image.tables["synapses"]),
        },
    )
