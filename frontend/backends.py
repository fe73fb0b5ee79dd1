"""Which of Stepwell's own backends runs a graph."""

from ..runtime.cuda.abi import BACKENDS, CPU
from ..runtime.cuda.device import Device
from .errors import DeviceError


def require_known(backend: object, alternative: str = "") -> None:
    if not (isinstance(backend, str) and backend in BACKENDS):
        raise ValueError(f"unknown backend {backend!r}: use {', '.join(map(repr, BACKENDS))}{alternative}")


def chosen(requested: str | None, device: Device | None) -> str:
    """The backend to use. `device` holds the arguments, or is None if all are in host memory."""
    if device is not None and requested not in (None, device.backend):
        raise DeviceError(f"an array is on {device.name}, but the backend is {requested!r}: move it with Tensor.to")
    return requested or (CPU if device is None else device.backend)
