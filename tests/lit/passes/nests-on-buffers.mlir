// Input that the passes over bufferized linalg ops reject.
// RUN: stepwell-opt %s --sw-pack=cpu=x86-64-v3 --split-input-file --verify-diagnostics
// RUN: stepwell-opt %s --sw-tile=cpu=x86-64-v3 --split-input-file --verify-diagnostics
// RUN: stepwell-opt %s --sw-vectorize=cpu=x86-64-v3 --split-input-file --verify-diagnostics

#filling = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

func.func @tensors(%y: tensor<4xf32>, %x: f32) -> tensor<4xf32> {
  // expected-error @+1 {{works on tensors; bufferize it first}}
  %0 = linalg.generic #filling outs(%y : tensor<4xf32>) {
  ^bb0(%out: f32):
    linalg.yield %x : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#filling = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

func.func @no_view(%y: memref<?xf32>, %x: f32) {
  // expected-error @+1 {{takes a flat buffer only through a view, which gives its size}}
  linalg.generic #filling outs(%y : memref<?xf32>) {
  ^bb0(%out: f32):
    linalg.yield %x : f32
  }
  return
}

// -----

#filling = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// expected-error @+1 {{expected a tensor, a flat memref or a view of one, not memref<4xf32>}}
func.func @shaped_argument(%y: memref<4xf32>, %x: f32) {
  linalg.generic #filling outs(%y : memref<4xf32>) {
  ^bb0(%out: f32):
    linalg.yield %x : f32
  }
  return
}
