"""Finding what is wrong with a dataset, through the readers that the loader uses."""

from ..errors import DataError as DoctorError
from ..errors import DatasetNotFoundError
from .findings import DoctorConfig, Finding, Severity
from .registry import UnknownCheckError
from .report import Report
from .runner import diagnose

__all__ = [
    "DatasetNotFoundError",
    "DoctorConfig",
    "DoctorError",
    "Finding",
    "Report",
    "Severity",
    "UnknownCheckError",
    "diagnose",
]
