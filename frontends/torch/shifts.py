"""Recognises a shift of all steps at once, as in `torch.cat([zeros, x[:-1]])`, which is a delay."""

import torch

from axonc.frontends.torch.operations import Recorder
from axonc.frontends.torch.provenance import Frames, Mapping, Tensor, elements_in, steps_in


def with_shift_as_delay(recorder: Recorder, tensor: Tensor, tags: Tensor) -> Tensor:
    """The zeros in front belong to no trial and no step. So a shifted signal becomes a value that has every step."""
    steps = recorder.steps
    if steps not in tags.shape or tags.all():
        return tags
    for axis in range(tags.ndim):
        if tags.shape[axis] != steps or not _is_shifted(tensor.movedim(axis, -1), tags.movedim(axis, -1)):
            continue
        last = tags.select(axis, -1)
        frames = Frames([last])
        delayed = recorder.values.feed(frames.latest(last), frames.shape, steps - 1)
        value = recorder.new_value(Mapping([delayed]), frames.shape)
        return torch.stack([frames.tags(value, last.shape, step - frames.step) for step in range(steps)], axis)
    return tags


def _is_shifted(tensor: Tensor, tags: Tensor) -> bool:
    """Whether the last axis holds some zeros, and then one signal from its step 0 on."""
    is_constant = (tags == 0).reshape(-1, tags.shape[-1]).all(0)
    delay = int(is_constant.sum())
    if not 0 < delay < len(is_constant) or tensor[..., :delay].any():
        return False
    signal = tags[..., delay:]
    is_in_order = steps_in(signal) == torch.arange(signal.shape[-1])
    is_one_signal = elements_in(signal) == elements_in(signal[..., -1:])
    return bool((is_in_order & is_one_signal).all())
