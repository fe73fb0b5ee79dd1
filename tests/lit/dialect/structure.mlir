// RUN: stepwell-opt %s | stepwell-opt | filecheck %s

// CHECK-LABEL: func.func @making(
func.func @making(%arg0: i64) {
  // CHECK-NEXT: %0 = "sw.constant"() {value = 1.500000e+00 : f32} : () -> f32
  %0 = "sw.constant"() {value = 1.500000e+00 : f32} : () -> f32
  // CHECK-NEXT: %1 = "sw.constant"() {value = true} : () -> i1
  %1 = "sw.constant"() {value = true} : () -> i1
  // CHECK-NEXT: %2 = "sw.constant"() {value = 18446744073709551615 : ui64} : () -> ui64
  %2 = "sw.constant"() {value = 18446744073709551615 : ui64} : () -> ui64
  // CHECK-NEXT: %3 = "sw.constant"() {value = dense<[1, 2]> : tensor<2xi8>} : () -> tensor<2xi8>
  %3 = "sw.constant"() {value = dense<[1, 2]> : tensor<2xi8>} : () -> tensor<2xi8>
  // CHECK-NEXT: %4 = "sw.constant"() {value = dense<[true, false]> : tensor<2xi1>} : () -> tensor<2xi1>
  %4 = "sw.constant"() {value = dense<[true, false]> : tensor<2xi1>} : () -> tensor<2xi1>
  // CHECK-NEXT: %5 = "sw.constant"() {value = dense<1.000000e+00> : tensor<2xf16>} : () -> tensor<2xf16>
  %5 = "sw.constant"() {value = dense<1.000000e+00> : tensor<2xf16>} : () -> tensor<2xf16>
  // CHECK-NEXT: %6 = "sw.iota"() : () -> tensor<5xi64>
  %6 = "sw.iota"() : () -> tensor<5xi64>
  // CHECK-NEXT: %7 = "sw.iota"(%arg0) : (i64) -> tensor<?xi64>
  %7 = "sw.iota"(%arg0) : (i64) -> tensor<?xi64>
  return
}

// CHECK-LABEL: func.func @rearranging(
func.func @rearranging(%arg0: tensor<2x3xf32>, %arg1: i64, %arg2: tensor<5xi64>) {
  // CHECK-NEXT: %0 = "sw.broadcast"(%arg0, %arg1) {axes = [1, 2]} : (tensor<2x3xf32>, i64) -> tensor<?x2x3xf32>
  %0 = "sw.broadcast"(%arg0, %arg1) {axes = [1, 2]} : (tensor<2x3xf32>, i64) -> tensor<?x2x3xf32>
  // CHECK-NEXT: %1 = "sw.reshape"(%arg0) : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = "sw.reshape"(%arg0) : (tensor<2x3xf32>) -> tensor<6xf32>
  // CHECK-NEXT: %2 = "sw.transpose"(%arg0) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %2 = "sw.transpose"(%arg0) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  // CHECK-NEXT: %3 = "sw.slice"(%arg0, %arg1) {starts = ["?", 2], steps = [1, -1]} : (tensor<2x3xf32>, i64) -> tensor<1x3xf32>
  %3 = "sw.slice"(%arg0, %arg1) {starts = ["?", 2], steps = [1, -1]} : (tensor<2x3xf32>, i64) -> tensor<1x3xf32>
  // CHECK-NEXT: %4 = "sw.gather"(%arg0, %arg2, %arg2) : (tensor<2x3xf32>, tensor<5xi64>, tensor<5xi64>) -> tensor<5xf32>
  %4 = "sw.gather"(%arg0, %arg2, %arg2) : (tensor<2x3xf32>, tensor<5xi64>, tensor<5xi64>) -> tensor<5xf32>
  // CHECK-NEXT: %5 = "sw.sort"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %5 = "sw.sort"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // CHECK-NEXT: %6 = "sw.argsort"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xi64>
  %6 = "sw.argsort"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xi64>
  return
}

// CHECK-LABEL: func.func @combining(
func.func @combining(%arg0: tensor<2x3xf32>, %arg1: tensor<3x?xf32>) {
  // CHECK-NEXT: %0 = "sw.reduce"(%arg0) {axes = [0, 1], kind = "max"} : (tensor<2x3xf32>) -> f32
  %0 = "sw.reduce"(%arg0) {axes = [0, 1], kind = "max"} : (tensor<2x3xf32>) -> f32
  // CHECK-NEXT: %1 = "sw.scan"(%arg0) {axis = 1 : i64, kind = "add"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "sw.scan"(%arg0) {axis = 1 : i64, kind = "add"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // CHECK-NEXT: %2 = "sw.matmul"(%arg0, %arg1) : (tensor<2x3xf32>, tensor<3x?xf32>) -> tensor<2x?xf32>
  %2 = "sw.matmul"(%arg0, %arg1) : (tensor<2x3xf32>, tensor<3x?xf32>) -> tensor<2x?xf32>
  return
}
