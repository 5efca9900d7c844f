"""Kubernetes: each job is a Job of one pod."""

from arno.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
