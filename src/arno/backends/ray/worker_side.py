"""What a worker does differently on Ray. Ray itself is imported only by a job that uses it."""

import os

from arno.namespace.access import Access
from arno.namespace.jobs import IN_IMAGE
from arno.worker.copies import Copies
from arno.worker.environments.activation import this_environment
from arno.worker.worker_side import MapRunner, WorkerSide


class RayWorkerSide(WorkerSide):
    def map_runner(self) -> MapRunner | None:
        if IN_IMAGE in os.environ or this_environment():  # Ray's actors would be outside the image or the environment.
            return None
        from arno.backends.ray.actors import on_ray

        return on_ray

    def purge(self, access: Access, copies: Copies) -> list[str]:
        from arno.backends.ray.node_purging import purge_ray_nodes

        return purge_ray_nodes(access, self.allocation.workdir, copies)
