"""What a mapped network takes of the machine, and how long a step is expected to last before any run."""

import numpy as np

from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.target import Footprint
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.format.timing import Work, link_load
from axonc.targets.loihi.map.mapper import MappedNetwork


def measure_footprint(mapped: MappedNetwork, image: Image) -> Footprint:
    partition = mapped.partition
    traffic = mapped.traffic
    activity = partition.problem.options.assumed_activity
    neurons = np.bincount(partition.core_at)
    synapses = np.concatenate([part.synapse_counts() for part in partition.parts])
    links = link_load(image, traffic.source, traffic.sink, traffic.messages)
    expected = Work(
        spikes=neurons * activity,
        synapses=synapses * activity,
        source=traffic.source,
        sink=traffic.sink,
        messages=traffic.messages * activity,
        updates=np.concatenate([part.updates(activity) for part in partition.parts]),
    )
    in_file_order = np.argsort(image.site)
    return Footprint(
        cores=partition.cores,
        chips=len(np.unique(image.chip)),
        modelled_step_seconds=expected.seconds(image, links * activity),
        usage=image.usage(),
        loads=MachineLoad(mean_seconds=expected.core_seconds(image)[in_file_order].tolist()),
        changes=tuple(partition.problem.circuit.changes),
        figures={
            "messages_if_all_fire": int(traffic.messages.sum()),
            "link_hops_if_all_fire": round(links.sum()),
            "synapse_words": len(image.tables["synapses"]),
        },
    )
