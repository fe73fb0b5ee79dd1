// RUN: stepwell-opt %s --sw-inline-calls --split-input-file --verify-diagnostics | filecheck %s

// The callee's body replaces the call and the casts around it. The private callee is then unused, and is dropped.
// CHECK-LABEL: func.func @two_results(
// CHECK-NEXT:    %[[DIFFERENCE:.*]] = "sw.sub"(%arg1, %arg0)
// CHECK-NEXT:    return %[[DIFFERENCE]], %arg1
// CHECK-NOT:   @subtract
func.func @two_results(%x: f32, %y: f32) -> (f32, f32) {
  %arguments = builtin.unrealized_conversion_cast %y, %x : f32, f32 to tuple<f32, f32>
  %results = "sw.flat_apply"(%arguments) {sw.callee = @subtract} : (tuple<f32, f32>) -> tuple<f32, f32>
  %0:2 = builtin.unrealized_conversion_cast %results : tuple<f32, f32> to f32, f32
  return %0#0, %0#1 : f32, f32
}

func.func private @subtract(%a: f32, %b: f32) -> (f32, f32) {
  %0 = "sw.sub"(%a, %b) : (f32, f32) -> f32
  return %0, %a : f32, f32
}

// -----

// Calls inside a callee or inside a region are inlined too, and each call gets its own copy of the writes.
// CHECK-LABEL: func.func @nested(
// CHECK-NEXT:    scf.if %arg2 {
// CHECK-NEXT:      "sw.write"(%arg0, %arg1)
// CHECK-NEXT:      "sw.write"(%arg0, %arg1)
// CHECK-NOT:   {{flat_apply|@store}}
!arguments = tuple<memref<?xf32>, f32>

func.func @nested(%buffer: memref<?xf32>, %x: f32, %condition: i1) {
  scf.if %condition {
    %arguments = builtin.unrealized_conversion_cast %buffer, %x : memref<?xf32>, f32 to !arguments
    %0 = "sw.flat_apply"(%arguments) {sw.callee = @store_twice} : (!arguments) -> tuple<>
  }
  return
}

func.func private @store_twice(%buffer: memref<?xf32>, %x: f32) {
  %arguments = builtin.unrealized_conversion_cast %buffer, %x : memref<?xf32>, f32 to !arguments
  %0 = "sw.flat_apply"(%arguments) {sw.callee = @store} : (!arguments) -> tuple<>
  %1 = "sw.flat_apply"(%arguments) {sw.callee = @store} : (!arguments) -> tuple<>
  return
}

func.func private @store(%buffer: memref<?xf32>, %x: f32) {
  "sw.write"(%buffer, %x) {offset = 0, strides = []} : (memref<?xf32>, f32) -> ()
  return
}

// -----

// A `func.call` is not inlined, and keeps its callee. Public functions and those that were never inlined stay too.
// CHECK-LABEL: func.func @functions_that_stay(
// CHECK-NEXT:    call @still_called()
// CHECK-NEXT:    return
// CHECK:       func.func @public(
// CHECK:       func.func private @still_called(
// CHECK:       func.func private @never_called(
func.func @functions_that_stay() {
  %none = builtin.unrealized_conversion_cast to tuple<>
  %0 = "sw.flat_apply"(%none) {sw.callee = @public} : (tuple<>) -> tuple<>
  %1 = "sw.flat_apply"(%none) {sw.callee = @still_called} : (tuple<>) -> tuple<>
  func.call @still_called() : () -> ()
  return
}

func.func @public() {
  return
}

func.func private @still_called() {
  return
}

func.func private @never_called() {
  return
}

// -----

func.func @recursive() {
  %none = builtin.unrealized_conversion_cast to tuple<>
  // expected-error @+1 {{is recursive}}
  %0 = "sw.flat_apply"(%none) {sw.callee = @recursive} : (tuple<>) -> tuple<>
  return
}

// -----

func.func private @identity(%x: f32) -> f32 {
  return %x : f32
}

func.func @tuple_argument(%arguments: tuple<f32>) {
  // expected-error @+1 {{needs its arguments packed by a builtin.unrealized_conversion_cast}}
  %0 = "sw.flat_apply"(%arguments) {sw.callee = @identity} : (tuple<f32>) -> tuple<f32>
  return
}

// -----

func.func private @identity(%x: f32) -> f32 {
  return %x : f32
}

func.func @tuple_result(%x: f32) -> tuple<f32> {
  %arguments = builtin.unrealized_conversion_cast %x : f32 to tuple<f32>
  // expected-error @+1 {{needs its results unpacked by a builtin.unrealized_conversion_cast}}
  %0 = "sw.flat_apply"(%arguments) {sw.callee = @identity} : (tuple<f32>) -> tuple<f32>
  return %0 : tuple<f32>
}

// -----

func.func private @declared()

func.func @bad_callees(%x: f32) {
  %none = builtin.unrealized_conversion_cast to tuple<>
  // expected-error @+1 {{needs the symbol attribute 'sw.callee'}}
  %0 = "sw.flat_apply"(%none) : (tuple<>) -> tuple<>
  // expected-error @+1 {{needs a function 'declared' with a body of one block}}
  %1 = "sw.flat_apply"(%none) {sw.callee = @declared} : (tuple<>) -> tuple<>
  // expected-error @+1 {{must pass the arguments of 'bad_callees'}}
  %2 = "sw.flat_apply"(%none) {sw.callee = @bad_callees} : (tuple<>) -> tuple<>
  return
}
