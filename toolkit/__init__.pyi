from .endpoints.endpoint import Endpoint
from .errors import EndpointError, InputError, StoreError

__all__ = ["Endpoint", "EndpointError", "InputError", "StoreError"]
