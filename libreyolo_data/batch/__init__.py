"""What the loader yields, and its forms for other libraries."""

from . import pytree
from .batch import Batch
