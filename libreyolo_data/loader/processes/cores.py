"""This process's share of the machine's cores."""

import os
import re

import torch

from ...io.memory import cpu_quota


def own_cores() -> int:
    """Return the cores that this process may keep busy, given the other ranks on its machine."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(allowed, cpu_quota() or allowed)
    if torchrun_ranks := _count("LOCAL_WORLD_SIZE"):
        return cores // torchrun_ranks
    tasks = _slurm_tasks()
    if tasks > 1:
        # srun may have bound each task to its own share already, so divide what the whole job has here.
        return min(cores, (_count("SLURM_CPUS_ON_NODE") or cores) // tasks)
    return cores // _launched_ranks()


def _count(variable: str) -> int:
    """Return the number in an environment variable; 0 if it holds none."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def _slurm_tasks() -> int:
    """Return how many tasks srun has started on this machine; 0 without srun."""
    tasks_by_node = []
    # "4(x2),3" means four on each of the first two machines, and three on the third.
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        tasks_by_node += [int(tasks)] * int(nodes or 1)
    node = _count("SLURM_NODEID")
    return tasks_by_node[node] if node < len(tasks_by_node) else _count("SLURM_NTASKS_PER_NODE")


def _launched_ranks() -> int:
    """Return the ranks on this machine, for launchers that tell only how many there are in all.

    Lightning's and LibreYOLO's start at most one for each GPU. A rank that sees a single GPU may have had the
    others hidden from it, so that says nothing.
    """
    is_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    ranks = torch.distributed.get_world_size() if is_joined else _count("WORLD_SIZE")
    if ranks <= 1:
        return 1
    gpus = torch.cuda.device_count()
    return min(ranks, gpus) if gpus > 1 else ranks
