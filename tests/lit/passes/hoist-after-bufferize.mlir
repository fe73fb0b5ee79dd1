// sw-bufferize allocates a loop's temporaries inside the loop, which sw-hoist relies on. See also hoist.mlir.
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-hoist | filecheck %s

// The column sums are the same in every iteration. They are computed once, and only if the loop runs.
// CHECK-LABEL: func.func @invariant_sums
// CHECK:         scf.if
// CHECK:           linalg.generic {{.*}} ["reduction", "parallel"]
// CHECK:           scf.for
// CHECK-NOT:         "reduction"
// CHECK:         return
func.func @invariant_sums(%w: tensor<30x40xf32>, %out: memref<?xf32>, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  scf.for %i = %c0 to %count step %c1 : i64 {
    %sums = "sw.reduce"(%w) {kind = "add", axes = [0]} : (tensor<30x40xf32>) -> tensor<40xf32>
    %old = "sw.read"(%out) {offset = 0, strides = [1]} : (memref<?xf32>) -> tensor<40xf32>
    %new = "sw.mul"(%old, %sums) : (tensor<40xf32>, tensor<40xf32>) -> tensor<40xf32>
    "sw.write"(%out, %new) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<40xf32>) -> ()
  }
  return
}
