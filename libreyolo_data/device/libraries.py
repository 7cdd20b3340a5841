"""The optional libraries that the device renders and decodes with."""

import importlib.metadata
import importlib.util
import sys

from torch.torch_version import TorchVersion


def has_triton() -> bool:
    """Whether Triton is installed."""
    return importlib.util.find_spec("triton") is not None


def expects_triton() -> bool:
    """Whether torch's CUDA builds bring Triton along on this system."""
    return sys.platform == "linux"


def has_torchcodec() -> bool:
    """Whether a torchcodec that decodes images is installed. The older ones are for video and sound."""
    try:
        version = importlib.metadata.version("torchcodec")
    except importlib.metadata.PackageNotFoundError:
        return False
    return TorchVersion(version) >= "1.0"
