// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-split-joins | filecheck %s

!indices = tensor<96xi64>

// The sum of a concatenation is a sum of each part, and one addition. No select is left.
// CHECK-LABEL: func.func @sum_of_a_join
// CHECK-NOT:     arith.select
// CHECK:         linalg.generic {{.*}}["reduction"]{{.*}} memref<64xf64>
// CHECK-NOT:     arith.select
// CHECK:         linalg.generic {{.*}}["reduction"]{{.*}} memref<32xf64>
// CHECK-NOT:     arith.select
// CHECK:         linalg.generic {{.*}}["parallel"]
// CHECK:           arith.addf
func.func @sum_of_a_join(%a: tensor<64xf64>, %b: tensor<32xf64>) -> f64 {
  %c0 = "sw.constant"() {value = 0} : () -> i64
  %c64 = "sw.constant"() {value = 64} : () -> i64
  %zero = "sw.broadcast"(%c0) {axes = []} : (i64) -> !indices
  %end = "sw.broadcast"(%c64) {axes = []} : (i64) -> !indices
  %i = "sw.iota"() : () -> !indices
  %in_b = "sw.compare"(%i, %end) {predicate = "ge"} : (!indices, !indices) -> tensor<96xi1>
  %j = "sw.sub"(%i, %end) : (!indices, !indices) -> !indices
  %at_a = "sw.select"(%in_b, %zero, %i) : (tensor<96xi1>, !indices, !indices) -> !indices
  %at_b = "sw.select"(%in_b, %j, %zero) : (tensor<96xi1>, !indices, !indices) -> !indices
  %x = "sw.gather"(%a, %at_a) : (tensor<64xf64>, !indices) -> tensor<96xf64>
  %y = "sw.gather"(%b, %at_b) : (tensor<32xf64>, !indices) -> tensor<96xf64>
  %join = "sw.select"(%in_b, %y, %x) : (tensor<96xi1>, tensor<96xf64>, tensor<96xf64>) -> tensor<96xf64>
  %sum = "sw.reduce"(%join) {axes = [0], kind = "add"} : (tensor<96xf64>) -> f64
  return %sum : f64
}
