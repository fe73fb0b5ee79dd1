// RUN: stepwell-opt %s --sw-to-linalg --transform-interpreter --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-linalg --transform-interpreter --sw-to-cpu=cpu=x86-64-v3 --emit=asm \
// RUN:   | filecheck %s --check-prefix=ASM

// The loops that the transform dialect makes update one buffer in place.
// CHECK: "sw.alloc"
// CHECK-NOT: "sw.alloc"
// CHECK: "sw.matmul"({{.*}}) : (tensor<8x64xf32>, tensor<64x16xf32>)
// CHECK-NOT: "sw.alloc"
// ASM: vfmadd{{.*}}ps
func.func @f(%a: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = "sw.matmul"(%a, %a) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%m: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["linalg.generic"]} in %m : (!transform.any_op) -> !transform.any_op
    %1, %l:2 = transform.structured.tile_using_for %0 tile_sizes [8, 16] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.yield
  }
}
