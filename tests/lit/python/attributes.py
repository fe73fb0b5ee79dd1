# RUN: %python %s | filecheck %s

import numpy as np

import stepwell as sw


def tensor(size=2):
    return sw.Tensor(np.ones((size, size)))


def show(*arguments):
    def print_graphs(function):
        counter = sw.testing.CompileCounter()
        sw.compile(function, backend=counter)(*arguments)
        print(*counter.graphs)

    return print_graphs


def label(tensors, y):
    for each in tensors:
        each.y, each.z = y, y * 5


def combine(tensors):
    ys = zs = 1
    for each in tensors:
        ys, zs = each.y * ys, each.z * zs
    return ys, zs


# Only `y` is an input: the tensors merely carry attributes.
# CHECK-LABEL: func.func @assigned(%arg0: tensor<2x2xf64>) ->
# CHECK-COUNT-5: "sw.mul"
# CHECK-NOT:     "sw.mul"
@show([tensor() for _ in range(3)], tensor())
def assigned(tensors, y):
    label(tensors, y)
    return combine(tensors)


# After the graph break, the attributes are inputs: one `y` and three `z`.
# CHECK-LABEL: func.func @across_a_break(%arg0: tensor<2x2xf64>) ->
# CHECK:         "sw.mul"(%arg0,
# CHECK-NOT:     "sw.mul"
# CHECK:       func.func @across_a_break(%arg0: {{.*}}, %arg3: tensor<2x2xf64>) ->
# CHECK-COUNT-4: "sw.mul"
# CHECK-NOT:     "sw.mul"
@show([tensor() for _ in range(3)], tensor())
def across_a_break(tensors, y):
    label(tensors, y)
    sw.graph_break()
    return combine(tensors)


def total(x, y):
    sw.graph_break()
    return x.a + y.a


# CHECK-LABEL: func.func @constants(%arg0: tensor<2x2xf64>, %arg1: tensor<2x2xf64>) ->
# CHECK-NEXT:    "sw.constant"() {value = 6.000000e+00 : f64}
# CHECK:         "sw.mul"(%arg0,
# CHECK-NEXT:    "sw.mul"(%arg1,
# CHECK-NEXT:    return
@show(tensor(), tensor())
def constants(x, y):
    x.a, y.a = 2, 4
    factor = total(x, y)
    return x * factor, y * factor


# The 5x5 array that `x` held is not an input.
# CHECK-LABEL: func.func @new_data(%arg0: tensor<2x2xf64>) -> tensor<2x2xf64>
# CHECK-NEXT:    %[[PRODUCT:.*]] = "sw.mul"(%arg0, %arg0)
# CHECK-NEXT:    return %[[PRODUCT]]
@show(tensor(5), tensor())
def new_data(x, y):
    x.data = y.data
    return x * y if x.shape == y.shape else y + y


class Holder:
    pass


# A value that is assigned to an attribute becomes a result of the graph.
# CHECK-LABEL: func.func @stored(%arg0: tensor<2x2xf64>, %arg1: tensor<2x2xf64>) ->
# CHECK-NEXT:    %[[Z:.*]] = "sw.mul"(%arg0, %arg1)
# CHECK-NEXT:    %[[A:.*]] = "sw.add"(%arg0, %arg0)
# CHECK-NEXT:    %[[RESULT:.*]] = "sw.mul"(%[[Z]], %[[A]])
# CHECK-NEXT:    return %[[RESULT]], %[[Z]], %[[A]]
@show(Holder(), tensor(), tensor())
def stored(holder, x, y):
    holder.z, holder.a = x * y, x + x
    return holder.z * holder.a
