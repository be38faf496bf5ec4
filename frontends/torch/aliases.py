"""An operation in place also changes every other view of the same memory, as in `x.data.clamp_(max=1)`."""

from collections.abc import MutableMapping

import torch

from axonc.frontends.torch.provenance import Tensor


def retag_views(tags: MutableMapping[Tensor, Tensor], written: Tensor) -> None:
    """Gives the new tags of `written` to the same elements of its base, and of the traced tensors that share it."""
    if written._base is not None and written._base not in tags:
        tags[written._base] = torch.zeros(written._base.shape, dtype=torch.int64)
    storage = written.untyped_storage()
    views = [each for each in list(tags) if each is not written and each.untyped_storage() is storage]
    if not views:
        return
    addresses = torch.arange(storage.nbytes() // written.element_size())

    def addresses_of(view: Tensor) -> Tensor:
        return addresses.as_strided(view.shape, view.stride(), view.storage_offset())

    by_address = torch.full_like(addresses, -1)
    by_address[addresses_of(written)] = tags[written]
    for view in views:
        if view.dtype == written.dtype:
            new = by_address[addresses_of(view)]
            tags[view] = torch.where(new < 0, tags[view], new)
