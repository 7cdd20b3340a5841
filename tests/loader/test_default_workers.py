"""The default number of workers is this rank's share of what the machine lets it use."""

import os

import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.io import memory

from ..helpers import write


@pytest.fixture
def workers_on(shapes, tmp_path, monkeypatch):
    """A function from the description of a machine to a loader's default there."""

    def workers(cores, variables=(), files=(), gpus=0):
        for name in list(os.environ):
            if name.startswith("SLURM_") or name.endswith("WORLD_SIZE"):
                monkeypatch.delenv(name)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(memory, "_CGROUPS", write(tmp_path, dict(files)))
        monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
        return lyd.Loader(shapes).workers

    return workers


def version_1(quota):
    return {"own": "4:cpu,cpuacct:/x", "cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 12),
        ({"own": "0::/", "cpu.max": "200000 100000\n"}, 2),
        ({"own": "0::/", "cpu.max": "max 100000\n"}, 12),
        ({"own": "0::/", "cpu.max": "5000 10000\n"}, 1),
        ({"own": "0::/", "cpu.max": "4000000 100000\n"}, 12),
        ({"own": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (version_1("400000"), 4),
        (version_1("-1"), 12),
    ],
)
def test_a_cpu_quota_counts(workers_on, files, expected):
    assert workers_on(12, files=files) == expected


@pytest.mark.parametrize(
    ("cores", "gpus", "variables", "expected"),
    [
        pytest.param(64, 8, {}, 16, id="alone"),
        pytest.param(32, 8, {"LOCAL_WORLD_SIZE": 4, "WORLD_SIZE": 16}, 8, id="torchrun"),
        pytest.param(32, 8, {"WORLD_SIZE": 4}, 8, id="lightning-or-libreyolo"),
        pytest.param(32, 4, {"WORLD_SIZE": 16}, 8, id="lightning-on-four-machines"),
        pytest.param(32, 0, {"WORLD_SIZE": 8}, 4, id="gloo"),
        pytest.param(2, 0, {"WORLD_SIZE": 8}, 1, id="more-ranks-than-cores"),
        pytest.param(32, 0, {"SLURM_NTASKS_PER_NODE": 8}, 4, id="srun"),
        pytest.param(4, 1, {"SLURM_NTASKS_PER_NODE": 8, "SLURM_CPUS_ON_NODE": 32}, 4, id="srun-bound"),
        pytest.param(30, 0, {"SLURM_STEP_TASKS_PER_NODE": "5(x2),3", "SLURM_NODEID": 2}, 10, id="uneven"),
        pytest.param(32, 4, {"SLURM_STEP_TASKS_PER_NODE": 1, "WORLD_SIZE": 4}, 8, id="launcher-in-srun"),
        pytest.param(8, 0, {"LOCAL_WORLD_SIZE": "", "WORLD_SIZE": 0}, 8, id="no-numbers"),
    ],
)
def test_the_ranks_of_a_machine_share_its_cores(workers_on, cores, gpus, variables, expected):
    assert workers_on(cores, variables, gpus=gpus) == expected


def test_ranks_share_a_quota(workers_on):
    assert workers_on(64, {"WORLD_SIZE": 4}, {"own": "0::/", "cpu.max": "800000 100000"}) == 2
