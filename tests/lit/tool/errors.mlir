// RUN: not stepwell-opt %s --split-input-file 2>&1 | filecheck %s

func.func @first(%x: f32) -> f64 {
  %0 = "sw.neg"(%x) : (f32) -> f64
  return %0 : f64
}

// CHECK:      errors.mlir:4:8: error: 'sw.neg' op result must be f32, but is f64
// CHECK-NEXT: %0 = "sw.neg"(%x)
// CHECK-NEXT: ^

// -----

func.func @second() -> f32 {
  return %missing : f32
}

// CHECK: errors.mlir:15:10: error: use of undeclared SSA value name

// -----

func.func @third(%x: i32) {
  %0 = "sw.exp"(%x) : (i32) -> i32 loc(callsite("model.py":7:2 at "main.py":1:1))
  return
}

// CHECK: model.py:7:2: error: 'sw.exp' op does not take int32 elements

// -----

func.func private @good_parts_still_print()

// CHECK: module {
// CHECK-NEXT: @good_parts_still_print
