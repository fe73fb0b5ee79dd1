// RUN: stepwell-opt %s --sw-expand-sort --sw-to-linalg --sw-bufferize -o %t
// RUN: stepwell-opt %t --sw-define-sorting=cpu=x86-64-v4 | filecheck %s --check-prefixes=CHECK,AVX512
// RUN: stepwell-opt %t --sw-define-sorting=cpu=x86-64-v3 | filecheck %s --check-prefixes=CHECK,AVX2
// RUN: stepwell-opt %t --sw-define-sorting=cpu=aarch64 | filecheck %s --check-prefixes=CHECK,NEON

// CHECK:       func.func private @stepwell_sort_int32({{.*}} {
// CHECK:         scf.forall
// CHECK:       func.func private @stepwell_network_i32x2(
// AVX512:        arith.minsi {{.*}} : vector<16xi32>
// AVX2:          arith.minsi {{.*}} : vector<8xi32>
// NEON:          arith.minsi {{.*}} : vector<4xi32>
// CHECK:       func.func private @stepwell_step_i32(
// AVX512:        "llvm.experimental.vector.compress"
// AVX2:          "llvm.x86.avx2.permd"
// NEON:          "llvm.aarch64.neon.tbl1"
func.func @f(%x: tensor<5000xi32>) -> tensor<5000xi32> {
  %0 = "sw.sort"(%x) : (tensor<5000xi32>) -> tensor<5000xi32>
  return %0 : tensor<5000xi32>
}
