// No pass up to sw-vectorize may contract a multiplication with two uses into an FMA. See also vectorize.mlir.
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-vectorize=cpu=x86-64-v4 | filecheck %s

// CHECK-LABEL: func.func @multiplication_with_two_uses_stays_rounded
// CHECK-NOT:     {{fma|contract}}
// CHECK:         return
func.func @multiplication_with_two_uses_stays_rounded(%x: tensor<4096xf32>) -> (tensor<4096xf32>, f32) {
  %0 = "sw.mul"(%x, %x) : (tensor<4096xf32>, tensor<4096xf32>) -> tensor<4096xf32>
  %1 = "sw.reduce"(%0) {axes = [0], kind = "add"} : (tensor<4096xf32>) -> f32
  return %0, %1 : tensor<4096xf32>, f32
}
