// RUN: stepwell-opt %s --sw-to-gpu | filecheck %s

// No op of math is left as a call of libdevice.
// CHECK-NOT: __nv_
// CHECK: sqrt.rn.f32
// CHECK-NOT: __nv_
func.func @f(%a0: tensor<37xf32>) -> tensor<37xf32> {
  %init = tensor.empty() : tensor<37xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%a0 : tensor<37xf32>) outs(%init : tensor<37xf32>) {
  ^bb0(%x0: f32, %o: f32):
    %a = math.absf %x0 : f32
    %y = math.rsqrt %a : f32
    linalg.yield %y : f32
  } -> tensor<37xf32>
  return %r : tensor<37xf32>
}
