"""The passes that lead to a GPU."""

from ..base import Pass
from ..bufferize import Bufferize
from ..cancellation import Cancellation
from ..fuse import Fuse
from ..inline_calls import InlineCalls
from ..outline_repeats import OutlineRepeats
from ..plan_memory import PlanMemory
from ..to_linalg import ToLinalg
from ..to_llvm import ToLLVM
from .device_math import ExpandDeviceMath
from .embed import EmbedKernels
from .host import HostRequests
from .mapping import MapToGpu
from .products import NarrowProducts
from .sorting import SortingNetwork
from .to_nvvm import ToNVVM


def stages(simulator: bool, cpu: str) -> dict[str, list[Pass]]:
    return {
        "linalg": [InlineCalls(), OutlineRepeats(), SortingNetwork(), ToLinalg(), NarrowProducts(), Fuse()],
        "gpu": [Bufferize(transposes=False), MapToGpu()],
        "nvvm": [ExpandDeviceMath(), PlanMemory(stack=False), HostRequests(), ToNVVM()],
        "llvm": [EmbedKernels(simulator, cpu), Cancellation(), ToLLVM()],
    }
