// RUN: stepwell-opt %s --sw-expand-math=cpu=x86-64-v3 | filecheck %s
// RUN: stepwell-opt %s --sw-expand-math=cpu=x86-64-v2 | filecheck %s --check-prefix=NOFMA

// CHECK-LABEL: func.func @branch_free
// CHECK-NOT:     {{math.tanh|scf.if|call}}
// CHECK:         math.fma {{.*}} : vector<8xf32>
// CHECK-NOT:     {{math.tanh|scf.if|call}}
// CHECK:         return

// NOFMA-LABEL: func.func @branch_free
// NOFMA-NOT:     math.fma
// NOFMA:         scf.for
// NOFMA:           call @sw.math.tanh.libm.f32
func.func @branch_free(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.tanh %x : vector<8xf32>
  return %0 : vector<8xf32>
}

// Huge arguments go to one shared function, on a cold branch.
// CHECK-LABEL: func.func @rare_lanes
// CHECK:         math.fma {{.*}} : vector<4xf64>
// CHECK:         vector.reduction <or>
// CHECK:         llvm.intr.expect
// CHECK-NEXT:    scf.if
// CHECK:           func.call @sw.math.sin.4xf64
// CHECK-NEXT:      arith.select
// CHECK:           func.call @sw.math.sin.4xf64
func.func @rare_lanes(%x: vector<4xf64>) -> vector<4xf64> {
  %0 = math.sin %x : vector<4xf64>
  %1 = math.sin %0 : vector<4xf64>
  return %1 : vector<4xf64>
}

// CHECK-LABEL: func.func @composed_of_others
// CHECK-NOT:     {{math.cbrt|math.log2|math.exp2}}
// CHECK:         return
// NOFMA-LABEL: func.func @composed_of_others
// NOFMA:         scf.for
// NOFMA-NEXT:      vector.extract
// NOFMA-NEXT:      call @sw.math.cbrt.libm.f64
// NOFMA-NEXT:      vector.insert
func.func @composed_of_others(%x: vector<4xf64>) -> vector<4xf64> {
  %0 = math.cbrt %x : vector<4xf64>
  return %0 : vector<4xf64>
}

// CHECK-LABEL: func.func @left_alone
// CHECK-NEXT:    math.exp %{{.*}} : f32
// CHECK-NEXT:    math.sqrt %{{.*}} : vector<8xf32>
// CHECK-NEXT:    return
func.func @left_alone(%x: f32, %y: vector<8xf32>) -> (f32, vector<8xf32>) {
  %0 = math.exp %x {stepwell.libm = "scalar"} : f32
  %1 = math.sqrt %y : vector<8xf32>
  return %0, %1 : f32, vector<8xf32>
}

// A scalar gets the code of a vector, in a shared function.
// CHECK-LABEL: func.func @scalar
// CHECK-NEXT:    call @sw.math.tanh.f64
// CHECK-NEXT:    call @sw.math.tanh.f64
func.func @scalar(%x: f64) -> f64 {
  %0 = math.tanh %x : f64
  %1 = math.tanh %0 : f64
  return %1 : f64
}

// CHECK-LABEL: func.func @always_from_libm
// CHECK-NOT:     math.fma
// CHECK:         scf.for
// CHECK-NEXT:      vector.extract
// CHECK-NEXT:      call @sw.math.sin.libm.f64
func.func @always_from_libm(%x: vector<4xf64>) -> vector<4xf64> {
  %0 = math.sin %x {stepwell.libm = "always"} : vector<4xf64>
  return %0 : vector<4xf64>
}

// CHECK:       func.func private @sw.math.sin.4xf64
// CHECK-SAME:    "cold", "noinline"
// CHECK:           call @sw.math.sin.libm.f64
// CHECK:       func.func private @sw.math.sin.libm.f64
// CHECK-NEXT:    math.sin %{{.*}} : f64
// CHECK:       func.func private @sw.math.tanh.f64
// CHECK:         math.fma {{.*}} : vector<1xf64>
// CHECK-NOT:   func.func
