"""The interface between generated GPU code and its runtime. If you change any of it, change `context.ABI` too."""

import enum

BACKENDS = CPU, CUDA, SIMULATOR = "cpu", "cuda", "cuda-sim"

# Data that the host's object exports, each as a length in 8 bytes and then that many bytes.
IMAGE = "stepwell_kernel_image"  # PTX, or the simulator's object.
NAMES = "stepwell_kernel_names"  # The kernels' names, in the order of their numbers, separated by spaces.


class Request(enum.IntEnum):
    """What host code asks of the device, as a callback of this number. `answer` is a host address."""

    LAUNCH = -10  # (kernel, blocks, threads, count, that many arguments)
    RESERVE = -11  # (slot, bytes, answer): a slot of scratch memory.
    READ = -12  # (address, bytes, answer): one element.
    WRITE = -13  # (address, bytes, element)
    TABLE = -14  # (host address, bytes, answer): the device's copy of a constant.
    BORROW = -15  # (address, answer): a copy in host memory, for the next callback into NumPy.


# A simulator address is not a host address. Its bits from `ALLOCATION_SHIFT` up are `FIRST_ALLOCATION` plus the
# allocation's number, and the lower bits are `ALLOCATION_START` plus the byte offset.
ALLOCATION_SHIFT = 40
FIRST_ALLOCATION = 256
ALLOCATION_START = 1 << 39
MAX_ALLOCATIONS = 1 << 20
MAX_THREADS = 1024  # In one block.
SHARED_BYTES = 48 * 1024  # Of shared memory, for one block.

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
    NOWHERE = 16  # Faulting accesses are redirected here.
    WAITS_AT = 32
    FIBERS = WAITS_AT + MAX_THREADS
    EXCHANGE_COUNTS = FIBERS + MAX_THREADS  # For each thread, how many warp exchanges it has made.
    MAIL = EXCHANGE_COUNTS + MAX_THREADS  # For each thread, two mailboxes of 8 words for warp exchanges.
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
