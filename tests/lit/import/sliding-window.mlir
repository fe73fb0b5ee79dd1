// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// The map `d0 + d1` is a view whose axes overlap.
// CHECK: "sw.read"(%{{.*}}) {offset = 0 : i64, strides = [1, 1]} : (memref<?xf32>) -> tensor<38x3xf32>
// CHECK: "sw.reduce"
// ASM: {{vmulps|vfmadd.*ps}}
func.func @f(%a0: tensor<40xf32>, %a1: tensor<3xf32>) -> tensor<38xf32> {
  %c = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<38xf32>
  %init = linalg.fill ins(%c : f32) outs(%e : tensor<38xf32>) -> tensor<38xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(d0,d1) -> (d0+d1)>, affine_map<(d0,d1) -> (d1)>, affine_map<(d0,d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%a0, %a1 : tensor<40xf32>, tensor<3xf32>) outs(%init : tensor<38xf32>) {
  ^bb0(%x0: f32, %x1: f32, %o: f32):
    %m = arith.mulf %x0, %x1 : f32
    %y = arith.addf %o, %m : f32
    linalg.yield %y : f32
  } -> tensor<38xf32>
  return %r : tensor<38xf32>
}
