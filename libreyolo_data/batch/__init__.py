"""What the loader yields, and its forms for other libraries."""

from .batch import Batch
