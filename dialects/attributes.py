"""The `sw.*` and `stepwell.*` attributes by which capture and passes tell later passes about an op or argument."""

# On a tensor argument: for each `?` in its type, the number of the `i64` argument that holds that size.
SIZES = "sw.sizes"
# On a buffer argument: a group number. Arguments of one group may overlap; no others do, if either is written.
OVERLAPS = "sw.overlaps"
# On a buffer argument that the caller makes for a result: if the call fails, nobody sees what it holds.
FRESH = "sw.fresh"
# On a buffer argument: its length, as a sum of terms. Each is a factor, and the i64 arguments it multiplies.
LENGTH = "sw.length"
# On a function declaration: calls to it go back to the host, which knows the callee by this number.
CALLBACK = "sw.callback"
# On a declaration whose calls take the address of a C function, its arguments, and a buffer for its result.
NATIVE = "sw.native"
# A symbol reference to the `func.func` that is called.
CALLEE = "sw.callee"
# On a private function that polls by itself, when it has run for long.
POLLS = "stepwell.polls"
# On a loop that one op has been expanded to: like a kernel, it never polls.
UNINTERRUPTED = "stepwell.uninterrupted"
# On a private function without results: it gets its caller's context, and its failure ends the caller too.
SUBROUTINE = "stepwell.subroutine"
# On a declaration whose calls take (tasks, captures...): the kernel to run for each task, and the least number
# of tasks for which other threads help.
KERNEL = "stepwell.kernel"
MIN_SHARED = "stepwell.least_shared"
# On a generic whose points must run one after another.
ORDERED = "stepwell.ordered"
# On a declaration that `sw-define-sorting` gives a body: which routine it is.
ROUTINE = "stepwell.routine"
# Beside it: no line that the routine gets is longer than this.
LONGEST = "stepwell.longest"
# On an argsort's: the dtype of the elements that settle its ties.
TIED = "stepwell.tied"
