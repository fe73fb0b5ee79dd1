// RUN: stepwell-opt %s --sw-mask-reductions | filecheck %s

// CHECK-LABEL: func.func @largest_chosen
// CHECK-NEXT:    %[[LOWEST:.*]] = "sw.constant"() {value = 0xFFF0000000000000
// CHECK-NEXT:    %[[OTHERS:.*]] = "sw.broadcast"(%[[LOWEST]])
// CHECK-NEXT:    %[[MASKED:.*]] = "sw.select"(%arg1, %arg0, %[[OTHERS]])
// CHECK-NEXT:    %[[LARGEST:.*]] = "sw.reduce"(%[[MASKED]]) {axes = [0], kind = "max"}
// CHECK-NEXT:    return %[[LARGEST]]
func.func @largest_chosen(%x: tensor<100xf64>, %mask: tensor<100xi1>, %count: i64) -> f64 {
  %0 = "sw.nonzero"(%mask, %count) : (tensor<100xi1>, i64) -> tensor<?xi64>
  %1 = "sw.gather"(%x, %0) : (tensor<100xf64>, tensor<?xi64>) -> tensor<?xf64>
  %2 = "sw.reduce"(%1) {axes = [0], kind = "max"} : (tensor<?xf64>) -> f64
  return %2 : f64
}
