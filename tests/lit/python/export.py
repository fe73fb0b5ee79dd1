# RUN: %python %s > %t && filecheck %s < %t
# RUN: stepwell-opt --sw-inline-calls --sw-simplify %t | filecheck %s --check-prefix=FLAT

import numpy as np

import stepwell as sw


class Half(sw.Module):
    def __init__(self):
        self.scale = np.ones(3, np.float32)

    def forward(self, x, unused):
        return x[: len(x) // 2] * self.scale


class Outer(sw.Module):
    def __init__(self):
        self.half = Half()

    def forward(self, x, pairs):
        return self.half(x, np.tanh(x)), pairs + 1


# Both dynamic axes share one size argument, and the weight comes last.
# CHECK-LABEL: func.func @Outer(%arg0: i64, %arg1: tensor<?x3xf32> {sw.sizes = [0]}, %arg2: memref<?xf32>,
# CHECK-SAME:    %arg3: tensor<3xf32>)
# CHECK:         "sw.tanh"(%arg1)
# CHECK:         "sw.flat_apply"({{.*}}) {sw.callee = @Outer.half}

# The submodule takes both its arguments, and halves the size itself.
# CHECK-LABEL: func.func private @Outer.half(%arg0: tensor<?x3xf32>, %arg1: tensor<?x3xf32>,
# CHECK:         "sw.shr"
# CHECK:         "sw.mul"

# Once it is inlined, nothing computes the unused argument.
# FLAT-LABEL: func.func @Outer(
# FLAT-NOT:     sw.tanh
# FLAT-NOT:     sw.flat_apply
# FLAT-NOT:     func.func
n, example = sw.Dim("n"), (np.ones((4, 3), np.float32), np.ones(8, np.float32))
print(sw.export(Outer(), example, dynamic_shapes=({0: n}, {0: 2 * n}), preserve_module_call_signature=("half",)))
