"""The share of a worker of PyTorch's `DataLoader`. Each runs the same code, and must read other records."""

import sys

from tfprep.errors import UsageError


def loader_worker() -> tuple[int, int] | None:
    """Return this process's number among a DataLoader's workers, and their count. None if it is no worker."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    worker = get_worker_info() if get_worker_info else None
    return (worker.id, worker.num_workers) if worker else None


def loader_worker_part(part: tuple[int, int]) -> tuple[int, int]:
    """Return this worker's piece of a part that all of a DataLoader's workers have in common."""
    index, count = part
    worker, workers = loader_worker() or (0, 1)
    return index * workers + worker, count * workers


def require_distinct_part(part: tuple[int, int]) -> None:
    """Raise `UsageError` if a part given inside a DataLoader's worker would overlap the other workers'."""
    index, count = part
    worker, workers = loader_worker() or (0, 1)
    ranks, left_over = divmod(count, workers)
    # The parts may be numbered by rank and then by worker, or the other way round.
    if left_over or worker not in (index % workers, index // ranks):
        raise UsageError(
            f"part is {part} in worker {worker} of a DataLoader's {workers}, so the workers would repeat "
            "each other's records. Give every worker the same files, and no part or with several ranks "
            "(rank * worker.num_workers + worker.id, world_size * worker.num_workers)."
        )
