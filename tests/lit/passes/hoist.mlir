// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-hoist | filecheck %s

// The column sums are the same in every turn. They are made once, and only if there is a turn.
// CHECK-LABEL: func.func @invariant_sums
// CHECK:         scf.if
// CHECK:           linalg.generic {{.*}} ["reduction", "parallel"]
// CHECK:           scf.for
// CHECK-NOT:         "reduction"
// CHECK:         return
func.func @invariant_sums(%w: tensor<30x40xf32>, %out: memref<?xf32>, %turns: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  scf.for %turn = %c0 to %turns step %c1 : i64 {
    %sums = "sw.reduce"(%w) {kind = "add", axes = [0]} : (tensor<30x40xf32>) -> tensor<40xf32>
    %old = "sw.read"(%out) {offset = 0, strides = [1]} : (memref<?xf32>) -> tensor<40xf32>
    %new = "sw.mul"(%old, %sums) : (tensor<40xf32>, tensor<40xf32>) -> tensor<40xf32>
    "sw.write"(%out, %new) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<40xf32>) -> ()
  }
  return
}

// CHECK-LABEL: func.func @sums_of_what_changes
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           linalg.generic {{.*}} ["reduction", "parallel"]
func.func @sums_of_what_changes(%w: memref<?xf32>, %turns: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  scf.for %turn = %c0 to %turns step %c1 : i64 {
    %all = "sw.read"(%w) {offset = 0, strides = [40, 1]} : (memref<?xf32>) -> tensor<30x40xf32>
    %sums = "sw.reduce"(%all) {kind = "add", axes = [0]} : (tensor<30x40xf32>) -> tensor<40xf32>
    "sw.write"(%w, %sums) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<40xf32>) -> ()
  }
  return
}
