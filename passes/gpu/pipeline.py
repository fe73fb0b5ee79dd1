"""The passes that lead to a GPU."""

from ..base import Pass
from ..buffers.plan_memory import PlanMemory
from ..llvm.cancellation import Cancellation
from ..llvm.to_llvm import ToLLVM
from ..sw.fourier import FftToMatmuls
from ..sw.inline_calls import InlineCalls
from ..sw.masked_reductions import MaskReductions
from ..sw.outline_repeats import OutlineRepeats
from ..tensors.bufferize import Bufferize
from ..tensors.fuse import Fuse
from ..tensors.raise_loops import RaiseLoops
from ..to_linalg import ToLinalg
from .device_math import ExpandDeviceMath
from .embed import EmbedKernels
from .host import HostRequests
from .mapping import MapToGpu
from .schedules.matmul_matching import NarrowMatmuls
from .sorting import SortingNetwork
from .to_nvvm import ToNVVM


def stages(simulator: bool, cpu: str) -> dict[str, list[Pass]]:
    return {
        "linalg": [
            InlineCalls(),
            MaskReductions(),
            OutlineRepeats(),
            SortingNetwork(),
            FftToMatmuls(),
            ToLinalg(),
            RaiseLoops(),
            NarrowMatmuls(),
            Fuse(),
        ],
        "gpu": [Bufferize(transposes=False), MapToGpu()],
        "nvvm": [ExpandDeviceMath(), PlanMemory(stack=False), HostRequests(), ToNVVM()],
        "llvm": [EmbedKernels(simulator, cpu), Cancellation(), ToLLVM()],
    }
