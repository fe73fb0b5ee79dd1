// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s

// The elements that an indexing map skips keep their old values.
// CHECK: %[[ONES:.*]] = "sw.broadcast"
// CHECK: "sw.write"(%[[BUFFER:.*]], %[[ONES]]) {offset = 0 : i64, strides = [7, 1]}
// CHECK: "sw.write"(%[[BUFFER]], %{{.*}}) {offset = 0 : i64, strides = [8]}
func.func @f(%a0: tensor<7xf32>) -> tensor<7x7xf32> {
  %c = arith.constant 1.0 : f32
  %e = tensor.empty() : tensor<7x7xf32>
  %init = linalg.fill ins(%c : f32) outs(%e : tensor<7x7xf32>) -> tensor<7x7xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0,d0)>], iterator_types = ["parallel"]}
      ins(%a0 : tensor<7xf32>) outs(%init : tensor<7x7xf32>) {
  ^bb0(%x0: f32, %o: f32):
    %y = arith.negf %x0 : f32
    linalg.yield %y : f32
  } -> tensor<7x7xf32>
  return %r : tensor<7x7xf32>
}
