"""Sending requests from a cluster's workers."""

from ..endpoints.client import Client
from ..endpoints.endpoint import Endpoint


def client_on(cluster: str, endpoint: Endpoint) -> Client:
    """Return a client whose attempts are made by the cluster's workers."""
    raise NotImplementedError
