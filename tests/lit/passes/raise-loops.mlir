// RUN: stepwell-opt %s --sw-to-linalg --sw-raise-loops --sw-fuse | filecheck %s

// All the dot products become one matrix-vector product, and the loop only reads its result.
// CHECK-LABEL: func.func @dots
// CHECK:         %[[AHEAD:.*]] = linalg.generic {{.*}}["parallel", "reduction"]{{.*}} tensor<64x100xf64>, tensor<100xf64>
// CHECK:         scf.for
// CHECK-NOT:       linalg.generic
// CHECK:           %[[DOT:.*]] = tensor.extract %[[AHEAD]]
// CHECK:           memref.store %[[DOT]], %arg2
func.func @dots(%a: tensor<64x100xf64>, %x: tensor<100xf64>, %out: memref<?xf64>) {
  %zero = "sw.constant"() {value = 0} : () -> i64
  %one = "sw.constant"() {value = 1} : () -> i64
  %rows = "sw.constant"() {value = 64} : () -> i64
  scf.for %i = %zero to %rows step %one : i64 {
    %0 = "sw.slice"(%a, %i) {starts = ["?", 0], steps = [1, 1]} : (tensor<64x100xf64>, i64) -> tensor<1x100xf64>
    %1 = "sw.reshape"(%0) : (tensor<1x100xf64>) -> tensor<100xf64>
    %2 = "sw.mul"(%1, %x) : (tensor<100xf64>, tensor<100xf64>) -> tensor<100xf64>
    %3 = "sw.reduce"(%2) {axes = [0], kind = "add"} : (tensor<100xf64>) -> f64
    "sw.write"(%out, %3, %i) {offset = "?", strides = []} : (memref<?xf64>, f64, i64) -> ()
  }
  return
}
