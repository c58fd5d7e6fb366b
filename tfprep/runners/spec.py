"""Which share of the data a task reads, from a cluster spec or `TF_CONFIG`.

    {"cluster": {"chief": ["a:2222"], "worker": ["b:2222", "c:2222"], "ps": ["d:2222"]},
     "task": {"type": "worker", "index": 1}}

A bare cluster spec is the value of "cluster" alone. The addresses are never contacted.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfprep.errors import UsageError, some_of
from tfprep.runners.devices import DeviceName
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg

_LEADING_JOBS = ("chief", "master")
_JOBS_WITHOUT_A_SHARE = ("ps", "evaluator")
_EXAMPLE = 'A cluster spec looks like {"worker": ["host1:2222", "host2:2222"]}.'


def worker_share(cluster: "PathArg | Mapping[str, Any] | None", device: str | None) -> tuple[int, int] | None:
    """Return the (index, count) of this task among those that read data, or None where there is no cluster.

    `cluster` is a JSON file or its content, by default `$TF_CONFIG`. `device` names the task, by default the
    one in `TF_CONFIG`. The chief comes first, then the jobs by name. `ps` and `evaluator` tasks are not
    counted, and asking for their share is a `UsageError`, as is any other fault in the arguments.
    """
    origin, config = _load(cluster)
    wrapped = isinstance(config.get("cluster"), Mapping) or _has_task(config)
    tasks = _tasks(origin, config.get("cluster", {}) if wrapped else config)
    if not tasks and cluster is None:
        if device is None:
            return None
        raise UsageError(f"--device is {device}, but there is no cluster. Give --cluster or set TF_CONFIG.")
    readers = [task for task in tasks if task.job not in _JOBS_WITHOUT_A_SHARE]
    if not readers:
        raise UsageError(f"{origin} has no task that reads data. {_EXAMPLE}")

    choices = f"Give --device one of: {some_of(readers, 8)}."
    if device is not None:
        wanted = DeviceName.parse(device)
    elif _has_task(config):
        wanted = _configured_task(origin, config["task"])
    else:
        raise UsageError(f"{origin} does not say which task this is. {choices}")
    if wanted.job in _JOBS_WITHOUT_A_SHARE:
        raise UsageError(
            f"{wanted} takes no share of the data, as no {wanted.job} task does. {choices} "
            "To read everything, give no cluster and unset TF_CONFIG."
        )

    # A spec has one replica, and all the devices of a task read the same share.
    pattern = replace(wanted, replica=wanted.replica or None, device_type=None, device_index=None)
    matching = [index for index, task in enumerate(readers) if pattern.matches(task)]
    if len(matching) != 1:
        fault = f"matches {len(matching)} tasks" if matching else "is not a task"
        raise UsageError(f"{device or wanted} {fault} of {origin}. {choices}")
    return matching[0], len(readers)


def _load(cluster: "PathArg | Mapping[str, Any] | None") -> tuple[str, Mapping[str, Any]]:
    """Return the configuration's name for messages, and its content."""
    if isinstance(cluster, Mapping):
        return "the cluster spec", cluster
    text: str | bytes
    if cluster is None:
        origin = "TF_CONFIG"
        text = os.environ.get("TF_CONFIG", "").strip() or "{}"
    else:
        file = locate(cluster)
        origin = str(file)
        text = file.read_bytes()
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not JSON ({error}). {_EXAMPLE}") from None
    if not isinstance(config, dict):
        raise UsageError(f"{origin} is not a JSON object. {_EXAMPLE}")
    return origin, config


def _has_task(config: Mapping[str, Any]) -> bool:
    """Return whether "task" names this task. In a bare spec it may be the name of a job instead."""
    return isinstance(config.get("task"), Mapping) and "type" in config["task"]


def _tasks(origin: str, jobs: object) -> list[DeviceName]:
    """Return every task, in an order that does not depend on the order of the spec's keys."""
    if not isinstance(jobs, Mapping):
        raise UsageError(f'"cluster" in {origin} is not a JSON object. {_EXAMPLE}')
    tasks = []
    for job in sorted(jobs, key=lambda job: (job not in _LEADING_JOBS, job)):
        addresses = jobs[job]
        if isinstance(addresses, list | tuple):
            indices = list(range(len(addresses)))
        elif isinstance(addresses, Mapping) and all(str(index).isdecimal() for index in addresses):
            indices = sorted({int(index) for index in addresses})  # A sparse job.
        else:
            raise UsageError(f"Job {job!r} in {origin} is not a list of addresses. {_EXAMPLE}")
        tasks += [DeviceName(job=job, task=index) for index in indices]
    return tasks


def _configured_task(origin: str, task: Mapping[str, Any]) -> DeviceName:
    job, index = task["type"], task.get("index", 0)
    if not isinstance(job, str) or not str(index).isdecimal():
        raise UsageError(f'"task" in {origin} is {dict(task)}. Write {{"type": "worker", "index": 0}}.')
    return DeviceName(job=job, task=int(index))
