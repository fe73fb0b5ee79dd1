"""What code for a GPU and its runtime agree on. Changing any of it changes `context.ABI`."""

import enum

BACKENDS = CPU, CUDA, SIMULATOR = "cpu", "cuda", "cuda-sim"

# Data that the host's object exports, each as a length in 8 bytes and then that many bytes.
IMAGE = "stepwell_kernel_image"  # PTX, or the simulator's object.
NAMES = "stepwell_kernel_names"  # The kernels in the order of their numbers, between spaces.


class Request(enum.IntEnum):
    """What host code asks of the device, as a callback of this number. `answer` is a host address."""

    LAUNCH = -10  # (kernel, blocks, threads, count, that many arguments)
    RESERVE = -11  # (slot, bytes, answer): a slot of scratch memory.
    READ = -12  # (address, bytes, answer): one element.
    WRITE = -13  # (address, bytes, element)
    TABLE = -14  # (host address, bytes, answer): the device's copy of a constant.
    BORROW = -15  # (address, answer): a copy in host memory, for the next callback into NumPy.


# The simulator's addresses mean nothing to the host: an allocation's number, and then an offset from this.
ALLOCATION_SHIFT, FIRST_ALLOCATION, ALLOCATION_START = 40, 256, 1 << 39
MAX_ALLOCATIONS, MAX_THREADS, SHARED_BYTES = 1 << 20, 1024, 48 * 1024

# void (ptr machine, ptr kernel, ptr arguments, i64 blocks, i64 threads)
SIMULATE = "stepwell_simulate"


class Machine(enum.IntEnum):
    """The simulator's state, as offsets in 8-byte words."""

    FAULT = 0
    FAULT_BLOCK = 1
    FAULT_THREAD = 2
    FAULT_OFFSET = 3
    FAULT_LIMIT = 4
    BLOCK = 5
    THREAD = 6
    EPOCH = 7  # Counts blocks and barriers.
    BLOCK_EPOCH = 8
    NOWHERE = 16  # Where a faulty access goes instead.
    WAITS_AT = 32
    FIBERS = WAITS_AT + MAX_THREADS
    TURNS = FIBERS + MAX_THREADS
    MAIL = TURNS + MAX_THREADS  # For each thread, two boxes of 8 words.
    SHARED = MAIL + 16 * MAX_THREADS
    STAMPS = SHARED + SHARED_BYTES // 8  # For each shared byte, its last write and its last read.
    ALLOCATIONS = STAMPS + 2 * SHARED_BYTES  # For each, its host address and its size.
    FRAMES = ALLOCATIONS + 2 * MAX_ALLOCATIONS
    WORDS = FRAMES + (8 << 20)


class Fault(enum.IntEnum):
    NONE = 0
    GLOBAL_OUT_OF_BOUNDS = 1
    SHARED_OUT_OF_BOUNDS = 2
    MISALIGNED = 3
    DIVERGENCE = 4
    RACE = 5
    UNWRITTEN = 6
