"""From host buffers to finished tensors on the device. Without CUDA the same code runs on CPU tensors."""

from .modules import ImageOnly

__all__ = ["ImageOnly"]
