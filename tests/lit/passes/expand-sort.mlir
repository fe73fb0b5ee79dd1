// RUN: stepwell-opt %s --sw-expand-sort --sw-simplify | filecheck %s

// Integers are their own keys. The routine knows that no row is longer than 16.
// CHECK-LABEL: func.func @short_rows
// CHECK:         %[[BUFFER:.*]] = "sw.alloc"() {size = 36 : i64} : () -> memref<?xi32>
// CHECK:         "sw.write"(%[[BUFFER]], %arg0) {offset = 0 : i64, strides = [9, 1]}
// CHECK:         call @stepwell_sort_int32_upto16(%[[BUFFER]],
// CHECK:         %[[SORTED:.*]] = "sw.read"(%[[BUFFER]]) {offset = 0 : i64, strides = [9, 1]}
// CHECK:         return %[[SORTED]]
func.func @short_rows(%x: tensor<4x9xi32>) -> tensor<4x9xi32> {
  %0 = "sw.sort"(%x) : (tensor<4x9xi32>) -> tensor<4x9xi32>
  return %0 : tensor<4x9xi32>
}

// Only the three positions that the slice takes need to be sorted. A float32's key and its index fit in one i64.
// CHECK-LABEL: func.func @top_three
// CHECK:         %[[FIRST:.*]] = "sw.constant"() {value = 997 : i64}
// CHECK:         "sw.write"(%[[RANKS:.*]], %[[FIRST]])
// CHECK:         "sw.shl"
// CHECK:         %[[SPAN:.*]] = "sw.constant"() {value = 3 : i64}
// CHECK:         call @stepwell_sort_int64({{.*}}, %[[RANKS]], {{.*}}, %[[SPAN]],
func.func @top_three(%x: tensor<1000xf32>) -> tensor<3xi64> {
  %0 = "sw.argsort"(%x) : (tensor<1000xf32>) -> tensor<1000xi64>
  %1 = "sw.slice"(%0) {starts = [999], steps = [-1]} : (tensor<1000xi64>) -> tensor<3xi64>
  return %1 : tensor<3xi64>
}

// A float64's key and its index do not fit in one i64, so the routine also gets the elements, to break ties.
// CHECK-LABEL: func.func @any_length
// CHECK:         call @stepwell_argsort_float64
// CHECK-NOT:     sw.argpartition
func.func @any_length(%n: i64, %x: tensor<?xf64> {sw.sizes = [0]}, %ranks: tensor<2xi64>) -> tensor<?xi64> {
  %0 = "sw.argpartition"(%x, %ranks) : (tensor<?xf64>, tensor<2xi64>) -> tensor<?xi64>
  return %0 : tensor<?xi64>
}

// CHECK-LABEL: func.func @positions
// CHECK:         %[[POSITIONS:.*]] = "sw.alloc"(%arg0) {{.*}} -> memref<?xi64>
// CHECK:         call @stepwell_nonzero({{.*}}, %[[POSITIONS]], %arg0)
func.func @positions(%count: i64, %mask: tensor<100xi1>) -> i64 {
  %0 = "sw.nonzero"(%mask, %count) : (tensor<100xi1>, i64) -> tensor<?xi64>
  %1 = "sw.reduce"(%0) {kind = "add", axes = [0]} : (tensor<?xi64>) -> i64
  return %1 : i64
}

// Indexing an argument by a mask needs neither an array of positions nor a copy of the argument.
// CHECK-LABEL: func.func @picked
// CHECK-NOT:     sw.write
// CHECK:         call @stepwell_pick_float32
// CHECK-NOT:     stepwell_nonzero
// CHECK:         return
func.func @picked(%count: i64, %mask: tensor<100xi1>, %x: tensor<100xf32>) -> f32 {
  %0 = "sw.nonzero"(%mask, %count) : (tensor<100xi1>, i64) -> tensor<?xi64>
  %1 = "sw.gather"(%x, %0) : (tensor<100xf32>, tensor<?xi64>) -> tensor<?xf32>
  %2 = "sw.reduce"(%1) {kind = "add", axes = [0]} : (tensor<?xf32>) -> f32
  return %2 : f32
}

// CHECK: func.func private @stepwell_sort_int32_upto16({{.*}} attributes {stepwell.longest = 16 : i64, stepwell.routine = "sort", stepwell.subroutine}
