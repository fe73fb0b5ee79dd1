// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// A pad fills a buffer, and writes its source inside.
// CHECK: "sw.write"(%[[BUFFER:.*]], %{{.*}}) {offset = 0 : i64, strides = [1]}
// CHECK-NEXT: "sw.write"(%[[BUFFER]], %arg0) {offset = 1 : i64, strides = [1]}
// ASM: stepwell_entry_border:
func.func @border(%v: tensor<5xf32>) -> tensor<7xf32> {
  %edge = arith.constant 9.0 : f32
  %r = tensor.pad %v low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %edge : f32
  } : tensor<5xf32> to tensor<7xf32>
  return %r : tensor<7xf32>
}
