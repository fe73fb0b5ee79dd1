# RUN: %python %s | filecheck %s
# RUN: %python %s | stepwell-opt --sw-inline-calls | filecheck %s --check-prefix=INLINED

from dataclasses import dataclass

import numpy as np

import stepwell as sw

OFFSET = np.ones(1)


@sw.tree.register_dataclass
@dataclass
class Place:
    east: np.ndarray
    north: np.ndarray


@sw.nonstrict_trace
def area(place, margin):
    sw.graph_break()
    return place.east * place.north + margin + OFFSET


# The leaves of the arguments are operands, and so is the global array.
# CHECK-LABEL: func.func @survey(%arg0: tensor<10xf64>, %arg1: tensor<10xf64>, %arg2: tensor<1xf64>)
# CHECK-NEXT:    %[[MARGIN:.*]] = "sw.sub"(%arg0, %arg1)
# CHECK-NEXT:    %[[LEAVES:.*]] = builtin.unrealized_conversion_cast %arg0, %arg1, %[[MARGIN]], %arg2 :
# CHECK-NEXT:    "sw.flat_apply"(%[[LEAVES]]) {sw.callee = @survey.area.0}
# CHECK:       func.func private @survey.area.0(
# CHECK-NEXT:    "sw.mul"(%arg0, %arg1)


# INLINED-LABEL: func.func @survey(
# INLINED-NEXT:    %[[MARGIN:.*]] = "sw.sub"(%arg0, %arg1)
# INLINED-NEXT:    %[[PRODUCT:.*]] = "sw.mul"(%arg0, %arg1)
# INLINED-NEXT:    %[[SUM:.*]] = "sw.add"(%[[PRODUCT]], %[[MARGIN]])
# INLINED:         %[[RESULT:.*]] = "sw.add"(%[[SUM]],
# INLINED-NEXT:    return %[[RESULT]]
# INLINED-NOT:   func.func
@sw.compile(fullgraph=True)
def survey(x, y):
    return area(Place(x, y), x - y)


print(survey.lower(np.ones(10), np.ones(10)).ir("sw"))
