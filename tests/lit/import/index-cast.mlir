// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// An index becomes an iota, and is cast like any integer.
// CHECK: %[[INDICES:.*]] = "sw.iota"() : () -> tensor<37xi64>
// CHECK-NEXT: "sw.cast"(%[[INDICES]]) : (tensor<37xi64>) -> tensor<37xi32>
// ASM: stepwell_entry_f:
func.func @f() -> tensor<37xi32> {
  %init = tensor.empty() : tensor<37xi32>
  %r = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      outs(%init : tensor<37xi32>) {
  ^bb0(%o: i32):
    %i = linalg.index 0 : index
    %y = arith.index_cast %i : index to i32
    linalg.yield %y : i32
  } -> tensor<37xi32>
  return %r : tensor<37xi32>
}
