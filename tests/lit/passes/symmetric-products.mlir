// RUN: stepwell-opt %s --sw-to-linalg --sw-symmetric-products | filecheck %s

// Each panel of columns starts at the diagonal. It is stored as it is, and then mirrored.
// CHECK-LABEL: func.func @gram
// CHECK:         scf.for {{.*}} step %c96
// CHECK:           linalg.generic {{.*}}["parallel", "parallel", "reduction"]{{.*}}tensor<?x?xf64>
// CHECK-COUNT-2:   memref.store
// CHECK:         return
func.func @gram(%x: tensor<200x400xf64>) -> tensor<400x400xf64> {
  %0 = "sw.transpose"(%x) {permutation = [1, 0]} : (tensor<200x400xf64>) -> tensor<400x200xf64>
  %1 = "sw.matmul"(%0, %x) : (tensor<400x200xf64>, tensor<200x400xf64>) -> tensor<400x400xf64>
  return %1 : tensor<400x400xf64>
}
