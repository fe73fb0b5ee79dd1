# RUN: %python %s | filecheck %s

import numpy as np

import stepwell as sw


def show(*arguments, dynamic=None):
    def print_graph(function):
        print(sw.compile(function, fullgraph=True, dynamic=dynamic).lower(*arguments).ir("sw"))

    return print_graph


# CHECK-LABEL: func.func @softmax(%arg0: tensor<20x30xf32>) -> tensor<20x30xf32>
# CHECK-NEXT:    "sw.reduce"(%arg0) {axes = [1], kind = "max"}
# CHECK:         %[[SHIFTED:.*]] = "sw.sub"(%arg0,
# CHECK-NEXT:    %[[WEIGHTS:.*]] = "sw.exp"(%[[SHIFTED]])
# CHECK-NEXT:    "sw.reduce"(%[[WEIGHTS]]) {axes = [1], kind = "add"}
# CHECK:         %[[RESULT:.*]] = "sw.div"(%[[WEIGHTS]],
# CHECK-NEXT:    return %[[RESULT]]
@show(np.ones((20, 30), np.float32))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


# A Python float takes the array's type, and a NumPy type promotes it.
# CHECK-LABEL: func.func @promotion(
# CHECK:         "sw.constant"() {value = 5.000000e-01 : f32}
# CHECK:         "sw.mul"{{.*}} -> tensor<10xf32>
# CHECK-DAG:     "sw.cast"({{.*}}) : (tensor<10xf32>) -> tensor<10xf64>
# CHECK-DAG:     "sw.cast"(%arg1) : (tensor<10xi32>) -> tensor<10xf64>
# CHECK:         "sw.add"{{.*}} -> tensor<10xf64>
@show(np.ones(10, np.float32), np.ones(10, np.int32))
def promotion(x, n):
    return x * 0.5 + n


# The loop stays a loop, and the array that it writes is a buffer whose slices are offsets.
# CHECK-LABEL: func.func @smooth(%arg0: memref<?xf64>)
# CHECK:         scf.for
# CHECK-DAG:       "sw.read"(%arg0) {offset = 2 : i64, strides = [1]} : (memref<?xf64>) -> tensor<98xf64>
# CHECK-DAG:       "sw.read"(%arg0) {offset = 0 : i64, strides = [1]} : (memref<?xf64>) -> tensor<98xf64>
# CHECK:           "sw.write"(%arg0, %{{.*}}) {offset = 1 : i64, strides = [1]}
# CHECK-NEXT:    }
# CHECK-NEXT:    return
@show(np.ones(100), 5000)
def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])


# CHECK-LABEL: func.func @halve_until_small(
# CHECK:         scf.while
# CHECK:           "sw.compare"{{.*}} {predicate = "gt"}
# CHECK:           scf.condition
@show(np.ones(3))
def halve_until_small(x):
    value = x[0]
    while value > 1e-3:
        value /= 2
    return value


# CHECK-LABEL: func.func @look_up(
# CHECK-NOT:     "sw.gather"
# CHECK:         "sw.check"
# CHECK:         "sw.gather"(%arg0,
@show(np.ones(100), np.ones(20, np.int64))
def look_up(table, indices):
    return table[indices]


# The inner sizes are one symbol.
# CHECK-LABEL: func.func @matmul(%arg0: i64, %arg1: i64, %arg2: tensor<?x?xf64> {sw.sizes = [0, 1]}, %arg3: i64,
# CHECK-SAME:      %arg4: tensor<?x?xf64> {sw.sizes = [1, 3]})
# CHECK-NEXT:    "sw.matmul"(%arg2, %arg4)
@show(np.ones((40, 50)), np.ones((50, 60)), dynamic=True)
def matmul(a, b):
    return a @ b
