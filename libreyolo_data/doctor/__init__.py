"""Finding what is wrong with a dataset, through the readers that the loader uses."""

from ..errors import DataError as DoctorError
from ..errors import DatasetNotFoundError
from .registry import UnknownCheckError
from .report import Finding, Report, Severity
from .runner import diagnose
from .settings import DoctorConfig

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
