// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s

// An accumulator's old value is added to the product.
// CHECK: %[[PRODUCT:.*]] = "sw.matmul"(%arg0, %arg1)
// CHECK-NEXT: "sw.add"(%arg2, %[[PRODUCT]])
func.func @f(%a0: tensor<9x33xf32>, %a1: tensor<33x17xf32>, %init: tensor<9x17xf32>) -> tensor<9x17xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(d0,d1,d2) -> (d0,d2)>, affine_map<(d0,d1,d2) -> (d2,d1)>, affine_map<(d0,d1,d2) -> (d0,d1)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a0, %a1 : tensor<9x33xf32>, tensor<33x17xf32>) outs(%init : tensor<9x17xf32>) {
  ^bb0(%x0: f32, %x1: f32, %o: f32):
    %m = arith.mulf %x0, %x1 : f32
    %y = arith.addf %o, %m : f32
    linalg.yield %y : f32
  } -> tensor<9x17xf32>
  return %r : tensor<9x17xf32>
}
