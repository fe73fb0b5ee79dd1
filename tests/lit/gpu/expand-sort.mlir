// RUN: stepwell-opt %s --sw-gpu-expand-sort | filecheck %s

// CHECK:         scf.while
// CHECK-COUNT-2:   "sw.gather"
// CHECK-COUNT-2:   "sw.write"
// CHECK-NOT:     "sw.argsort"
func.func @f(%n: i64, %x: tensor<3x?xf32> {sw.sizes = [0]}) -> tensor<3x?xi64> {
  %0 = "sw.argsort"(%x) : (tensor<3x?xf32>) -> tensor<3x?xi64>
  return %0 : tensor<3x?xi64>
}
