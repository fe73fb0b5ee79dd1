// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --split-input-file --verify-diagnostics | filecheck %s

!row = tensor<100xf32>
!square = tensor<100x100xf32>

// CHECK-LABEL: func.func @chain_into_a_reduction
// CHECK:         linalg.generic {{.*}} ["parallel", "reduction"]
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      arith.negf
// CHECK-NEXT:      math.exp
// CHECK-NEXT:      arith.addf
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @chain_into_a_reduction(%x: !square) -> !row {
  %0 = "sw.neg"(%x) : (!square) -> !square
  %1 = "sw.exp"(%0) : (!square) -> !square
  %2 = "sw.reduce"(%1) {axes = [1], kind = "add"} : (!square) -> !row
  return %2 : !row
}

// CHECK-LABEL: func.func @two_results_in_one_pass
// CHECK:         %[[BOTH:.*]]:2 = linalg.generic
// CHECK:           math.exp
// CHECK-NOT:       math.exp
// CHECK:         return %[[BOTH]]#{{.}}, %[[BOTH]]#
func.func @two_results_in_one_pass(%x: !row) -> (!row, !row) {
  %0 = "sw.exp"(%x) : (!row) -> !row
  %1 = "sw.neg"(%0) : (!row) -> !row
  %2 = "sw.sqrt"(%0) : (!row) -> !row
  return %1, %2 : !row, !row
}

// CHECK-LABEL: func.func @expensive_op_is_not_repeated_along_a_broadcast
// CHECK:         linalg.generic {{.*}} ["parallel"]}
// CHECK:           math.exp
// CHECK:         linalg.generic {{.*}} ["parallel", "parallel"]}
// CHECK-NOT:       math.exp
// CHECK:         return
func.func @expensive_op_is_not_repeated_along_a_broadcast(%x: !square, %y: !row) -> !square {
  %0 = "sw.exp"(%y) : (!row) -> !row
  %1 = "sw.broadcast"(%0) {axes = [1]} : (!row) -> !square
  %2 = "sw.add"(%x, %1) : (!square, !square) -> !square
  return %2 : !square
}

// CHECK-LABEL: func.func @reduction_ends_before_its_result_is_used
// CHECK:         %[[SUMS:.*]] = linalg.generic {{.*}} ["parallel", "reduction"]
// CHECK-NOT:       arith.divf
// CHECK:         linalg.generic {{.*}} ins(%arg0, %[[SUMS]] :
// CHECK:           arith.divf
func.func @reduction_ends_before_its_result_is_used(%x: !square) -> !square {
  %0 = "sw.reduce"(%x) {axes = [1], kind = "add"} : (!square) -> !row
  %1 = "sw.broadcast"(%0) {axes = [0]} : (!row) -> !square
  %2 = "sw.div"(%x, %1) : (!square, !square) -> !square
  return %2 : !square
}

// Fusion puts the multiplication next to the addition, but must not contract them into an FMA.
// CHECK-LABEL: func.func @multiplication_with_two_uses_stays_rounded
// CHECK-NOT:     math.fma
// CHECK:         return
func.func @multiplication_with_two_uses_stays_rounded(%x: !row, %y: !row) -> (!row, !row) {
  %0 = "sw.mul"(%x, %y) : (!row, !row) -> !row
  %1 = "sw.add"(%0, %x) : (!row, !row) -> !row
  %2 = "sw.sub"(%0, %y) : (!row, !row) -> !row
  return %1, %2 : !row, !row
}

// a[:] = -a
// CHECK-LABEL: func.func @update_in_place
// CHECK-NOT:     tensor.empty
// CHECK:         linalg.generic
// CHECK:           arith.negf
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @update_in_place(%a: memref<?xf32>) {
  %0 = "sw.read"(%a) {offset = 0, strides = [1]} : (memref<?xf32>) -> !row
  %1 = "sw.neg"(%0) : (!row) -> !row
  "sw.write"(%a, %1) {offset = 0, strides = [1]} : (memref<?xf32>, !row) -> ()
  return
}

// a[1:] = -a[:-1]
// CHECK-LABEL: func.func @overlapping_write_takes_a_temporary
// CHECK:         %[[TEMPORARY:[0-9]+]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<100xf32>)
// CHECK:         memref.reinterpret_cast %arg0 to offset: [1]
// CHECK:         %[[TEMPORARY]]{{[^0-9]}}
// CHECK-NOT:     memref.load
// CHECK:         return
func.func @overlapping_write_takes_a_temporary(%a: memref<?xf32>) {
  %0 = "sw.read"(%a) {offset = 0, strides = [1]} : (memref<?xf32>) -> !row
  %1 = "sw.neg"(%0) : (!row) -> !row
  "sw.write"(%a, %1) {offset = 1, strides = [1]} : (memref<?xf32>, !row) -> ()
  return
}

// CHECK-LABEL: func.func @read_stays_ahead_of_a_write
// CHECK:         linalg.generic
// CHECK:         memref.store %arg1, %arg0
// CHECK-NOT:     %arg0
// CHECK:         return
func.func @read_stays_ahead_of_a_write(%a: memref<?xf32>, %x: f32) -> !row {
  %0 = "sw.read"(%a) {offset = 0, strides = [1]} : (memref<?xf32>) -> !row
  "sw.write"(%a, %x) {offset = 5, strides = []} : (memref<?xf32>, f32) -> ()
  %1 = "sw.neg"(%0) : (!row) -> !row
  return %1 : !row
}

// a += x; a += x; a.sum()
// CHECK-LABEL: func.func @repeated_updates_and_their_sum
// CHECK-COUNT-3: arith.addf
// CHECK:         return
func.func @repeated_updates_and_their_sum(%a: memref<?xf32>, %x: !row) -> f32 {
  %0 = "sw.read"(%a) {offset = 0, strides = [1]} : (memref<?xf32>) -> !row
  %1 = "sw.add"(%0, %x) : (!row, !row) -> !row
  "sw.write"(%a, %1) {offset = 0, strides = [1]} : (memref<?xf32>, !row) -> ()
  %2 = "sw.add"(%1, %x) : (!row, !row) -> !row
  "sw.write"(%a, %2) {offset = 0, strides = [1]} : (memref<?xf32>, !row) -> ()
  %3 = "sw.reduce"(%2) {axes = [0], kind = "add"} : (!row) -> f32
  return %3 : f32
}

// -----

#shifted = {indexing_maps = [affine_map<(i) -> (i + 1)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

func.func @computed_index(%x: tensor<5xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{may index its operands only by loop indices and constants}}
  %0 = linalg.generic #shifted ins(%x : tensor<5xf32>) outs(%y : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
