"""The interface between generated GPU code and its runtime. If you change any of it, change `VERSION` too."""

import enum

# Takes the place of `context.ABI` in a saved program for a device, so change it whenever that changes too.
VERSION = 2

BACKENDS = CPU, CUDA, SIMULATOR = "cpu", "cuda", "cuda-sim"

# Data that the host's object exports, each as a length in 8 bytes and then that many bytes.
IMAGE = "stepwell_kernel_image"  # PTX, or the simulator's object.
NAMES = "stepwell_kernel_names"  # The kernels' names, in the order of their numbers, separated by spaces.
# `i32 (ptr state, ptr context, ptr arguments, ptr results)`: calls the entry, and serves its requests.
ENTER = "stepwell_enter_device"


class Request(enum.IntEnum):
    """What host code asks of the device, as a callback of this number. `answer` is a host address."""

    LAUNCH = -10  # (kernel, blocks, threads, count, that many arguments)
    RESERVE = -11  # (slot, bytes, answer): a slot of scratch memory.
    READ = -12  # (address, bytes, answer): one element.
    TABLE = -13  # (host address, bytes, answer): the device's copy of a constant.
    BORROW = -14  # (address, answer): a copy in host memory, for the next callback into NumPy.
    HAS_CUBLAS = -15  # (answer)
    GEMM = -16  # (GEMM_ARGUMENTS). If it fails, the first slot holds its status.


# The arguments of `cublasGemmStridedBatchedEx` after the handle: w has 32 bits, i has 64, and p is passed by address.
GEMM_ARGUMENTS = "wwwww" "p" "iwwi" "iwwi" "p" "iwwi" "www"  # fmt: skip


class Field(enum.IntEnum):
    """The 8-byte words of a call's state. The driver's functions come first, and are 0 on the simulator."""

    launch = 0
    allocate = enum.auto()
    free = enum.auto()
    download = enum.auto()
    synchronize = enum.auto()
    kernels = enum.auto()  # The driver's handle of each.
    blas = enum.auto()  # The address of a `Blas`, or 0 until one is asked for.
    entry = enum.auto()
    host = enum.auto()  # The context's own `callback`.
    stream = enum.auto()
    launches = enum.auto()
    scratch = enum.auto()  # For each slot, an address and a size. The size of a slot without memory is 0.
    scratch_count = enum.auto()
    scratch_in_use = enum.auto()  # How many slots have memory.
    keeps_scratch = enum.auto()  # Whether results may lie in it, so that Python frees it.
    tables = enum.auto()  # For each constant, its address on the host and on the device.
    table_count = enum.auto()


class Blas(enum.IntEnum):
    """The 8-byte words that describe cuBLAS on one device."""

    handle = 0
    set_stream = enum.auto()
    gemm = enum.auto()
    lock = enum.auto()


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
    IS_REVERSED = 9  # Whether blocks, warps and lanes run from the last to the first.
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
