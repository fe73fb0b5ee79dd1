// RUN: stepwell-opt %s | stepwell-opt | filecheck %s

// CHECK-LABEL: func.func @floats(
func.func @floats(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) {
  // CHECK-NEXT: %0 = "sw.neg"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %0 = "sw.neg"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %1 = "sw.abs"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "sw.abs"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %2 = "sw.sqrt"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "sw.sqrt"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %3 = "sw.floor"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "sw.floor"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %4 = "sw.ceil"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %4 = "sw.ceil"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %5 = "sw.trunc"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %5 = "sw.trunc"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %6 = "sw.rint"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %6 = "sw.rint"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %7 = "sw.add"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %7 = "sw.add"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %8 = "sw.sub"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %8 = "sw.sub"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %9 = "sw.mul"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %9 = "sw.mul"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %10 = "sw.div"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %10 = "sw.div"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %11 = "sw.rem"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %11 = "sw.rem"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %12 = "sw.max"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %12 = "sw.max"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %13 = "sw.min"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %13 = "sw.min"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %14 = "sw.copysign"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %14 = "sw.copysign"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %15 = "sw.pow"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %15 = "sw.pow"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %16 = "sw.atan2"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %16 = "sw.atan2"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// CHECK-LABEL: func.func @transcendentals(
func.func @transcendentals(%arg0: f64) {
  // CHECK-NEXT: %0 = "sw.exp"(%arg0) : (f64) -> f64
  %0 = "sw.exp"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %1 = "sw.exp2"(%arg0) : (f64) -> f64
  %1 = "sw.exp2"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %2 = "sw.expm1"(%arg0) : (f64) -> f64
  %2 = "sw.expm1"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %3 = "sw.log"(%arg0) : (f64) -> f64
  %3 = "sw.log"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %4 = "sw.log2"(%arg0) : (f64) -> f64
  %4 = "sw.log2"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %5 = "sw.log10"(%arg0) : (f64) -> f64
  %5 = "sw.log10"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %6 = "sw.log1p"(%arg0) : (f64) -> f64
  %6 = "sw.log1p"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %7 = "sw.cbrt"(%arg0) : (f64) -> f64
  %7 = "sw.cbrt"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %8 = "sw.sin"(%arg0) : (f64) -> f64
  %8 = "sw.sin"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %9 = "sw.cos"(%arg0) : (f64) -> f64
  %9 = "sw.cos"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %10 = "sw.tan"(%arg0) : (f64) -> f64
  %10 = "sw.tan"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %11 = "sw.asin"(%arg0) : (f64) -> f64
  %11 = "sw.asin"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %12 = "sw.acos"(%arg0) : (f64) -> f64
  %12 = "sw.acos"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %13 = "sw.atan"(%arg0) : (f64) -> f64
  %13 = "sw.atan"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %14 = "sw.sinh"(%arg0) : (f64) -> f64
  %14 = "sw.sinh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %15 = "sw.cosh"(%arg0) : (f64) -> f64
  %15 = "sw.cosh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %16 = "sw.tanh"(%arg0) : (f64) -> f64
  %16 = "sw.tanh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %17 = "sw.asinh"(%arg0) : (f64) -> f64
  %17 = "sw.asinh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %18 = "sw.acosh"(%arg0) : (f64) -> f64
  %18 = "sw.acosh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %19 = "sw.atanh"(%arg0) : (f64) -> f64
  %19 = "sw.atanh"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %20 = "sw.erf"(%arg0) : (f64) -> f64
  %20 = "sw.erf"(%arg0) : (f64) -> f64
  // CHECK-NEXT: %21 = "sw.erfc"(%arg0) : (f64) -> f64
  %21 = "sw.erfc"(%arg0) : (f64) -> f64
  return
}

// CHECK-LABEL: func.func @integers(
func.func @integers(%arg0: ui8, %arg1: ui8) {
  // CHECK-NEXT: %0 = "sw.popcount"(%arg0) : (ui8) -> ui8
  %0 = "sw.popcount"(%arg0) : (ui8) -> ui8
  // CHECK-NEXT: %1 = "sw.and"(%arg0, %arg1) : (ui8, ui8) -> ui8
  %1 = "sw.and"(%arg0, %arg1) : (ui8, ui8) -> ui8
  // CHECK-NEXT: %2 = "sw.or"(%arg0, %arg1) : (ui8, ui8) -> ui8
  %2 = "sw.or"(%arg0, %arg1) : (ui8, ui8) -> ui8
  // CHECK-NEXT: %3 = "sw.xor"(%arg0, %arg1) : (ui8, ui8) -> ui8
  %3 = "sw.xor"(%arg0, %arg1) : (ui8, ui8) -> ui8
  // CHECK-NEXT: %4 = "sw.shl"(%arg0, %arg1) : (ui8, ui8) -> ui8
  %4 = "sw.shl"(%arg0, %arg1) : (ui8, ui8) -> ui8
  // CHECK-NEXT: %5 = "sw.shr"(%arg0, %arg1) : (ui8, ui8) -> ui8
  %5 = "sw.shr"(%arg0, %arg1) : (ui8, ui8) -> ui8
  return
}

// CHECK-LABEL: func.func @changing_type(
func.func @changing_type(%arg0: tensor<4xf32>, %arg1: tensor<4xi1>, %arg2: i64) {
  // CHECK-NEXT: %0 = "sw.compare"(%arg0, %arg0) {predicate = "lt"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %0 = "sw.compare"(%arg0, %arg0) {predicate = "lt"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // CHECK-NEXT: %1 = "sw.select"(%arg1, %arg0, %arg0) : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "sw.select"(%arg1, %arg0, %arg0) : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: %2 = "sw.cast"(%arg0) : (tensor<4xf32>) -> tensor<4xf16>
  %2 = "sw.cast"(%arg0) : (tensor<4xf32>) -> tensor<4xf16>
  // CHECK-NEXT: %3 = "sw.bitcast"(%arg0) : (tensor<4xf32>) -> tensor<4xi32>
  %3 = "sw.bitcast"(%arg0) : (tensor<4xf32>) -> tensor<4xi32>
  // CHECK-NEXT: %4 = "sw.overflows"(%arg2, %arg2) {of = "mul"} : (i64, i64) -> i1
  %4 = "sw.overflows"(%arg2, %arg2) {of = "mul"} : (i64, i64) -> i1
  return
}
