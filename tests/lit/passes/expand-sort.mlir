// RUN: stepwell-opt %s --sw-expand-sort --sw-simplify | filecheck %s

// Short lanes need only the insertion sort.
// CHECK-LABEL: func.func @short_lanes
// CHECK:         %[[BUFFER:.*]] = "sw.alloc"() {size = 36 : i64} : () -> memref<?xi32>
// CHECK-NOT:     sw.alloc
// CHECK:         "sw.write"(%[[BUFFER]], %arg0) {offset = 0 : i64, strides = [9, 1]}
// CHECK:         scf.for
// CHECK:           scf.for
// CHECK:             scf.while
// CHECK-NOT:     scf.for
// CHECK:         %[[SORTED:.*]] = "sw.read"(%[[BUFFER]]) {offset = 0 : i64, strides = [9, 1]}
// CHECK:         return %[[SORTED]]
func.func @short_lanes(%x: tensor<4x9xi32>) -> tensor<4x9xi32> {
  %0 = "sw.sort"(%x) : (tensor<4x9xi32>) -> tensor<4x9xi32>
  return %0 : tensor<4x9xi32>
}

// Indices move with their elements. Long segments are first spread over buckets, by the bits of their keys.
// CHECK-LABEL: func.func @any_length
// CHECK:         %[[IOTA:.*]] = "sw.iota"(%arg0)
// CHECK:         %[[POSITIONS:.*]] = "sw.broadcast"(%[[IOTA]], %arg0)
// CHECK:         "sw.alloc"(%arg0) {{.*}} -> memref<?xf32>
// CHECK:         %[[INDICES:.*]] = "sw.alloc"(%arg0) {{.*}} -> memref<?xi64>
// CHECK:         "sw.write"(%[[INDICES]], %[[POSITIONS]])
// CHECK:         scf.while
// CHECK:           "sw.bitcast"({{.*}}) : (f32) -> i32
// CHECK-COUNT-5:   scf.for
// CHECK:           scf.while
// CHECK:         %[[ORDER:.*]] = "sw.read"(%[[INDICES]], %arg0) {{.*}} -> tensor<?xi64>
// CHECK-NOT:     sw.argsort
// CHECK:         return %[[ORDER]]
func.func @any_length(%n: i64, %x: tensor<?xf32> {sw.sizes = [0]}) -> tensor<?xi64> {
  %0 = "sw.argsort"(%x) : (tensor<?xf32>) -> tensor<?xi64>
  return %0 : tensor<?xi64>
}
