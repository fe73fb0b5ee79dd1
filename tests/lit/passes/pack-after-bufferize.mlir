// sw-bufferize chooses a matmul's orientation, which decides what sw-pack copies. See also pack.mlir.
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-pack=cpu=x86-64-v3 | filecheck %s

// This matmul will be tiled by columns, so each tile packs its own columns later.
// CHECK-LABEL: func.func @wide_right_operand
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @wide_right_operand(%a: tensor<200x300xf32>, %b: tensor<300x500xf32>) -> tensor<200x500xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<200x300xf32>, tensor<300x500xf32>) -> tensor<200x500xf32>
  return %0 : tensor<200x500xf32>
}

// The matmul runs transposed: the 40 rows are packed, and the weights stay where they are.
// CHECK-LABEL: func.func @linear_layer
// CHECK:         memref.reinterpret_cast {{.*}} sizes: [500, 40]
// CHECK:         memref.reinterpret_cast {{.*}} sizes: [3, 300, 16]
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @linear_layer(%x: tensor<40x300xf32>, %w: tensor<500x300xf32>) -> tensor<40x500xf32> {
  %0 = "sw.transpose"(%w) {permutation = [1, 0]} : (tensor<500x300xf32>) -> tensor<300x500xf32>
  %1 = "sw.matmul"(%x, %0) : (tensor<40x300xf32>, tensor<300x500xf32>) -> tensor<40x500xf32>
  return %1 : tensor<40x500xf32>
}
