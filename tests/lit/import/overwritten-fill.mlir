// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s

// This looks like Stepwell's own IR, but the sum does not start from the fill.
// CHECK: %[[OLD:.*]] = "sw.read"(%arg1)
// CHECK: "sw.add"(%[[OLD]], %{{.*}})
func.func @f(%x: memref<?xf32>, %y: memref<?xf32>, %start: f32) {
  %zero = arith.constant 0.0 : f32
  %first = arith.constant 0 : index
  %rows = memref.reinterpret_cast %x to offset: [0], sizes: [4, 9], strides: [9, 1] : memref<?xf32> to memref<4x9xf32>
  %sums = memref.reinterpret_cast %y to offset: [0], sizes: [4], strides: [1] : memref<?xf32> to memref<4xf32>
  linalg.fill ins(%zero : f32) outs(%sums : memref<4xf32>)
  memref.store %start, %y[%first] : memref<?xf32>
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]} ins(%rows : memref<4x9xf32>) outs(%sums : memref<4xf32>) {
  ^bb0(%element: f32, %total: f32):
    %sum = arith.addf %total, %element : f32
    linalg.yield %sum : f32
  }
  return
}
