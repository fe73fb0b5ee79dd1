// RUN: stepwell-opt %s --sw-to-llvm --split-input-file --verify-diagnostics | filecheck %s

// An entry point takes pointers to the context, the arguments and the results, and returns a status.
// CHECK-LABEL: llvm.func @stepwell_entry_axpy(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
// CHECK:         %[[OK:.*]] = llvm.mlir.constant(0 : i32)
// CHECK:         llvm.fmul %{{[0-9]+}}, %{{[0-9]+}} : f64
// CHECK-NEXT:    %[[SUM:.*]] = llvm.fadd %{{[0-9]+}}, %{{[0-9]+}} : f64
// CHECK:         llvm.store %[[SUM]]
// CHECK:         llvm.return %[[OK]]
func.func @axpy(%a: f64, %x: f64, %y: f64) -> f64 {
  %0 = arith.mulf %a, %x : f64
  %1 = arith.addf %0, %y : f64
  return %1 : f64
}

// -----

func.func private @stepwell_fail(i64, i64, i64, i64, i64)

// CHECK-LABEL: llvm.func @stepwell_entry_failed_check_returns
// CHECK:         llvm.cond_br
// CHECK-NOT:     llvm.call
// CHECK:         llvm.return
// CHECK:         llvm.return
func.func @failed_check_returns(%fails: i1, %n: i64) {
  scf.if %fails {
    func.call @stepwell_fail(%n, %n, %n, %n, %n) : (i64, i64, i64, i64, i64) -> ()
  }
  return
}

// -----

// With at least `stepwell.least_shared` tasks, a launch calls the context's `parallel_for`. With fewer, it is a loop.
// CHECK-LABEL: llvm.func @stepwell_entry_launch
// CHECK:         %[[KERNEL:.*]] = llvm.mlir.addressof @kernel
// CHECK:         llvm.icmp "sge"
// CHECK:         llvm.call %{{.*}}(%arg0, %[[KERNEL]],
// CHECK:         llvm.call @kernel(
// CHECK:       llvm.func internal @kernel(%arg0: !llvm.ptr, %arg1: i64, %arg2: i64)
func.func @launch(%tasks: index, %x: f32, %a: memref<?xf32>) {
  call @launcher(%tasks, %x, %a) : (index, f32, memref<?xf32>) -> ()
  return
}
func.func private @launcher(index, f32, memref<?xf32>) attributes {stepwell.kernel = @kernel, stepwell.least_shared = 4}
func.func private @kernel(%x: f32, %a: memref<?xf32>, %task: index, %worker: index) {
  memref.store %x, %a[%task] : memref<?xf32>
  return
}

// -----

func.func @not_lowered(%x: f32) -> f32 {
  // expected-error @+1 {{must be lowered before sw-to-llvm}}
  %0 = "sw.neg"(%x) : (f32) -> f32
  return %0 : f32
}

// -----

func.func @not_planned(%n: index) {
  // expected-error @+1 {{must be lowered before sw-to-llvm}}
  %0 = memref.alloc(%n) : memref<?xf32>
  return
}

// -----

// expected-error @+1 {{must be bufferized before sw-to-llvm}}
func.func @not_bufferized(%x: tensor<4xf32>) {
  return
}

// -----

func.func @calls_an_entry() {
  // expected-error @+1 {{cannot call a public function}}
  call @calls_an_entry() : () -> ()
  return
}

// -----

func.func private @stepwell_workers() -> index

func.func private @has_no_context() {
  // expected-error @+1 {{needs the context, which only a public function has}}
  %0 = call @stepwell_workers() : () -> index
  return
}
