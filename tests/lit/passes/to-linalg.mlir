// RUN: stepwell-opt %s --sw-to-linalg --split-input-file --verify-diagnostics | filecheck %s

!row = tensor<100xf32>

// CHECK-LABEL: func.func @rounds_a_product_before_an_addition
// CHECK-NOT:     math.fma
// CHECK:         arith.mulf
// CHECK-NOT:     math.fma
// CHECK:         arith.addf
func.func @rounds_a_product_before_an_addition(%x: !row, %y: !row, %z: !row) -> !row {
  %0 = "sw.mul"(%x, %y) : (!row, !row) -> !row
  %1 = "sw.add"(%0, %z) : (!row, !row) -> !row
  return %1 : !row
}

// CHECK-LABEL: func.func @fuses_a_product_into_a_sum
// CHECK-NOT:     arith.mulf
// CHECK:         math.fma
func.func @fuses_a_product_into_a_sum(%x: !row, %y: !row) -> f32 {
  %0 = "sw.mul"(%x, %y) : (!row, !row) -> !row
  %1 = "sw.reduce"(%0) {axes = [0], kind = "add"} : (!row) -> f32
  return %1 : f32
}

// The sine is compared after it has been through memory. The test of the exponential is only for a zero divisor.
// CHECK-LABEL: func.func @finds_calls_whose_last_bit_matters
// CHECK:         math.sin %arg0 {stepwell.libm = "always"} : f64
// CHECK:         math.exp %arg0 {stepwell.libm = "scalar"} : f64
// CHECK:         math.cos %arg0 : f64
func.func @finds_calls_whose_last_bit_matters(%x: f64, %buffer: memref<?xf64>) -> (i1, i1) {
  %sin = "sw.sin"(%x) {libm} : (f64) -> f64
  "sw.write"(%buffer, %sin) {offset = 0, strides = []} : (memref<?xf64>, f64) -> ()
  %exp = "sw.exp"(%x) {libm} : (f64) -> f64
  %cos = "sw.cos"(%x) : (f64) -> f64
  %read = "sw.read"(%buffer) {offset = 0, strides = []} : (memref<?xf64>) -> f64
  %zero = "sw.constant"() {value = 0.0 : f64} : () -> f64
  %0 = "sw.compare"(%read, %cos) {predicate = "ge"} : (f64, f64) -> i1
  %1 = "sw.compare"(%exp, %zero) {predicate = "ne"} : (f64, f64) -> i1
  return %0, %1 : i1, i1
}

// CHECK-LABEL: func.func @rounds_a_scalar_multiplication
// CHECK-NEXT:    %[[PRODUCT:.*]] = arith.mulf %arg0, %arg1 : f64
// CHECK-NEXT:    arith.addf %[[PRODUCT]], %arg2 : f64
func.func @rounds_a_scalar_multiplication(%x: f64, %y: f64, %z: f64) -> f64 {
  %0 = "sw.mul"(%x, %y) : (f64, f64) -> f64
  %1 = "sw.add"(%0, %z) : (f64, f64) -> f64
  return %1 : f64
}

// CHECK-LABEL: func.func @signedness_moves_into_the_op(%arg0: i8, %arg1: i8)
// CHECK-NEXT:    arith.cmpi ult
// CHECK-NEXT:    arith.cmpi slt
func.func @signedness_moves_into_the_op(%u: ui8, %s: i8) -> (i1, i1) {
  %0 = "sw.compare"(%u, %u) {predicate = "lt"} : (ui8, ui8) -> i1
  %1 = "sw.compare"(%s, %s) {predicate = "lt"} : (i8, i8) -> i1
  return %0, %1 : i1, i1
}

// CHECK-LABEL: func.func @check
// CHECK:         scf.if %arg0
// CHECK:         else
// CHECK-NEXT:      call @stepwell_fail(%c7_i64, %arg1
func.func @check(%holds: i1, %index: i64) {
  "sw.check"(%holds, %index) {site = 7} : (i1, i64) -> ()
  return
}

// Elements that share a position must be added one after another.
// CHECK-LABEL: func.func @scatter
// CHECK:         linalg.generic {{.*}}ordered
// CHECK:           memref.load %arg0
// CHECK:           memref.store %{{.*}}, %arg0
func.func @scatter(%buffer: memref<?xf32>, %x: !row, %at: tensor<100xi64>) {
  "sw.scatter"(%buffer, %x, %at) {kind = "add"} : (memref<?xf32>, !row, tensor<100xi64>) -> ()
  return
}

// -----

// CHECK-DAG:   #[[SWAPPED:.*]] = affine_map<(d0, d1) -> (d1, d0)>
// CHECK-DAG:   #[[REPEATED:.*]] = affine_map<(d0, d1) -> (d1)>
// CHECK:       func.func @views_leave_no_op
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    linalg.generic {indexing_maps = [#[[SWAPPED]], #[[REPEATED]], {{.*}} ins(%arg0, %arg1 :
// CHECK-NOT:     linalg.generic
// CHECK:         return
func.func @views_leave_no_op(%x: tensor<20x30xf32>, %y: tensor<20xf32>) -> tensor<30x20xf32> {
  %0 = "sw.transpose"(%x) {permutation = [1, 0]} : (tensor<20x30xf32>) -> tensor<30x20xf32>
  %1 = "sw.broadcast"(%y) {axes = [1]} : (tensor<20xf32>) -> tensor<30x20xf32>
  %2 = "sw.sub"(%0, %1) : (tensor<30x20xf32>, tensor<30x20xf32>) -> tensor<30x20xf32>
  return %2 : tensor<30x20xf32>
}

// CHECK-LABEL: func.func @matmul
// CHECK:         %[[ZEROS:.*]] = linalg.fill
// CHECK-NEXT:    linalg.generic {{.*}} ["parallel", "parallel", "reduction"]{{.*}} outs(%[[ZEROS]] :
// CHECK:           math.fma
func.func @matmul(%a: tensor<20x30xf32>, %b: tensor<30x40xf32>) -> tensor<20x40xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<20x30xf32>, tensor<30x40xf32>) -> tensor<20x40xf32>
  return %0 : tensor<20x40xf32>
}

// CHECK-LABEL: func.func @short_reduction_is_written_out
// CHECK:         linalg.generic {{.*}} iterator_types = ["parallel"]}
// CHECK-COUNT-3:   arith.addf
func.func @short_reduction_is_written_out(%x: tensor<100x3xf32>) -> tensor<100xf32> {
  %0 = "sw.reduce"(%x) {axes = [1], kind = "add"} : (tensor<100x3xf32>) -> tensor<100xf32>
  return %0 : tensor<100xf32>
}

// -----

func.func @loop_carries_a_tensor(%x: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  // expected-error @+1 {{cannot take the tensors of sw ops; pass scalars and buffers}}
  %0 = scf.for %i = %n to %n step %n iter_args(%y = %x) -> tensor<4xf32> {
    %1 = "sw.neg"(%y) : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @sort(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{must be expanded before it is lowered to linalg}}
  %0 = "sw.sort"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @half_precision_matmul(%x: tensor<4x4xf16>) -> tensor<4x4xf16> {
  // expected-error @+1 {{takes float16 only after a cast to float32}}
  %0 = "sw.matmul"(%x, %x) : (tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  return %0 : tensor<4x4xf16>
}

// -----

func.func @foreign_elements(%x: tensor<4xf128>) -> tensor<4xf128> {
  // expected-error @+1 {{cannot return tensor<4xf128>, which is not a tensor that sw ops take}}
  return %x : tensor<4xf128>
}
