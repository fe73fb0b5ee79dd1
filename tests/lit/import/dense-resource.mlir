// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s

// Weights as torch-mlir writes them.
// CHECK: "sw.constant"() {value = dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>}
func.func @scale(%v: tensor<2xf32>) -> tensor<2xf32> {
  %w = arith.constant dense_resource<gains> : tensor<2xf32>
  %blank = tensor.empty() : tensor<2xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%v, %w : tensor<2xf32>, tensor<2xf32>) outs(%blank : tensor<2xf32>) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %m = arith.mulf %a, %b : f32
    linalg.yield %m : f32
  } -> tensor<2xf32>
  return %r : tensor<2xf32>
}
{-# dialect_resources: { builtin: { gains: "0x040000000000803F00000040" } } #-}
