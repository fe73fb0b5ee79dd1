// RUN: stepwell-opt %s --sw-outline-repeats | filecheck %s
// RUN: stepwell-opt %s --sw-outline-repeats | stepwell-opt --sw-to-cpu | filecheck %s --check-prefix=LLVM

!m = tensor<16x16xf32>

// Arguments are passed without a copy, and one call's result is the next one's input.
// CHECK-LABEL: func.func @layers
// CHECK-SAME:    (%[[X:.*]]: memref<?xf32>, %[[W0:.*]]: memref<?xf32>, %[[W1:.*]]: memref<?xf32>)
// CHECK-NEXT:    %[[Y0:.*]] = "sw.alloc"
// CHECK-NEXT:    call @[[LAYER:.*]](%[[X]], %[[W0]], %[[Y0]])
// CHECK-NEXT:    %[[Y1:.*]] = "sw.alloc"
// CHECK-NEXT:    call @[[LAYER]](%[[Y0]], %[[W1]], %[[Y1]])
// CHECK-NEXT:    "sw.read"(%[[Y1]])
// CHECK-NEXT:    return
// CHECK:       func.func private @[[LAYER]]{{.*}} attributes {stepwell.subroutine}
// CHECK:         "sw.matmul"
// CHECK:         "sw.write"
// CHECK-NOT:     "sw.matmul"

// LLVM: llvm.func @stepwell_entry_layers(
// LLVM: llvm.func internal @stepwell_repeated1({{.*}}: !llvm.ptr, {{.*}}: !llvm.ptr, {{.*}}: !llvm.ptr) -> i32
func.func @layers(%x: !m, %w0: !m, %w1: !m) -> !m {
  %p0 = "sw.matmul"(%x, %w0) : (!m, !m) -> !m
  %tanh0 = "sw.tanh"(%p0) : (!m) -> !m
  %neg0 = "sw.neg"(%tanh0) : (!m) -> !m
  %exp0 = "sw.exp"(%neg0) : (!m) -> !m
  %abs0 = "sw.abs"(%exp0) : (!m) -> !m
  %sqrt0 = "sw.sqrt"(%abs0) : (!m) -> !m
  %sin0 = "sw.sin"(%sqrt0) : (!m) -> !m
  %cos0 = "sw.cos"(%sin0) : (!m) -> !m
  %floor0 = "sw.floor"(%cos0) : (!m) -> !m
  %atan0 = "sw.atan"(%floor0) : (!m) -> !m
  %erf0 = "sw.erf"(%atan0) : (!m) -> !m
  %y0 = "sw.add"(%x, %erf0) : (!m, !m) -> !m
  %p1 = "sw.matmul"(%y0, %w1) : (!m, !m) -> !m
  %tanh1 = "sw.tanh"(%p1) : (!m) -> !m
  %neg1 = "sw.neg"(%tanh1) : (!m) -> !m
  %exp1 = "sw.exp"(%neg1) : (!m) -> !m
  %abs1 = "sw.abs"(%exp1) : (!m) -> !m
  %sqrt1 = "sw.sqrt"(%abs1) : (!m) -> !m
  %sin1 = "sw.sin"(%sqrt1) : (!m) -> !m
  %cos1 = "sw.cos"(%sin1) : (!m) -> !m
  %floor1 = "sw.floor"(%cos1) : (!m) -> !m
  %atan1 = "sw.atan"(%floor1) : (!m) -> !m
  %erf1 = "sw.erf"(%atan1) : (!m) -> !m
  %y1 = "sw.add"(%y0, %erf1) : (!m, !m) -> !m
  return %y1 : !m
}
