import pytest
import torch


@pytest.fixture(autouse=True)
def _leave_torch_as_it_was():
    """Undo what a trainer sets for the whole process."""
    threads = torch.get_num_threads()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(threads)
