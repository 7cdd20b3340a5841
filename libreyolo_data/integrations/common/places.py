"""Laying a batch's flat objects out in one row of slots per sample."""

import torch
from torch import Tensor


def places_in_sample(samples: Tensor) -> Tensor:
    """Return each object's place among those of its sample, given the sorted (N,) sample of each."""
    first_of_sample = torch.searchsorted(samples, samples)
    return torch.arange(len(samples), device=samples.device) - first_of_sample
