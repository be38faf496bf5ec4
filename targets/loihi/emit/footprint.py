"""What a mapped network takes of the machine."""

import numpy as np

from axonc.runtime.recording.recording import Cost
from axonc.targets.common.target import Footprint
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.map.mapper import MappedNetwork


def measure_footprint(mapped: MappedNetwork, image: Image, expected: Cost) -> Footprint:
    """`expected` is the cost of one step, as far as it is known before any run."""
    partition = mapped.partition
    traffic = mapped.traffic
    x, y = image.tiles.T.astype(np.int16)
    hops = abs(x[traffic.source] - x[traffic.sink]) + abs(y[traffic.source] - y[traffic.sink])
    return Footprint(
        cores=partition.cores,
        chips=len(np.unique(image.chip)),
        modelled_step_seconds=expected.step_seconds,
        modelled_step_joules=expected.joules,
        usage=image.usage(),
        loads=expected.loads,
        changes=tuple(partition.problem.circuit.changes),
        figures={
            "messages_if_all_fire": int(traffic.messages.sum()),
            "link_hops_if_all_fire": int(np.einsum("i,i", traffic.messages, hops, dtype=np.int64)),
            "synapse_words": len(image.tables["synapses"]),
        },
    )
