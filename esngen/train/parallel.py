"""Runs independent fits with joblib: on threads, or on a cluster if its Dask backend is active."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

ProgressCallback = Callable[[str, float], None]  # (stage name, completed fraction of the training run)
Result = TypeVar("Result")


@cache
def get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def use_training_numerics() -> Iterator[None]:
    """Limit BLAS to one thread, and ignore floating-point warnings.

    BLAS rounding depends on the thread count. Candidate networks may diverge, and are rejected by their loss.
    """
    with get_thread_pools().limit(limits=1), np.errstate(all="ignore"):
        yield


@dataclass
class WorkerPool:
    """Runs tasks on `jobs` workers (None: all cores) and reports their progress."""

    jobs: int | None
    progress: ProgressCallback | None
    completed_fraction: float = 0.0

    def report_progress(self, stage: str) -> None:
        if self.progress:
            self.progress(stage, min(1.0, self.completed_fraction))

    def map_tasks(
        self,
        stage: str,
        progress_fraction: float,
        function: Callable[..., Result],
        tasks: Sequence[tuple[Any, ...]],
    ) -> Iterator[Result]:
        """Yield `function(*task)` for each task, in order.

        `progress_fraction` is the fraction of the training run that the tasks account for together.
        """
        self.report_progress(stage)
        parallel = Parallel(self.jobs or -1, prefer="threads", return_as="generator", batch_size=1)
        for result in parallel(delayed(_run_task)(function, *task) for task in tasks):
            yield result
            self.completed_fraction += progress_fraction / len(tasks)
            self.report_progress(stage)


def _run_task(function: Callable[..., Result], *arguments: Any) -> Result:
    # The thread limit is process-wide, so restoring it here would affect tasks that are still running.
    get_thread_pools().limit(limits=1)
    with np.errstate(all="ignore"):
        return function(*arguments)
