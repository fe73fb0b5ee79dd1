// RUN: stepwell-opt %s --sw-vmap --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu | filecheck %s --check-prefix=LOWERED

// LOWERED-NOT: "sw.

// A value that is the same for all elements of the batch is computed once.
// CHECK-LABEL: func.func @axes_shift
// CHECK-NEXT:    %[[EXP:.*]] = "sw.exp"(%arg1) : (tensor<3xf32>) -> tensor<3xf32>
// CHECK-NEXT:    %[[ROWS:.*]] = "sw.broadcast"(%[[EXP]]) {axes = [1]} : (tensor<3xf32>) -> tensor<8x3xf32>
// CHECK-NEXT:    %[[PRODUCT:.*]] = "sw.mul"(%arg0, %[[ROWS]])
// CHECK-NEXT:    %[[SUMS:.*]] = "sw.reduce"(%[[PRODUCT]]) {axes = [1], kind = "add"}
// CHECK-NEXT:    return %[[SUMS]]
func.func @axes_shift(%xs: tensor<8x3xf32>, %w: tensor<3xf32>) -> tensor<8xf32> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8x3xf32>) -> tensor<3xf32>
  %0 = "sw.exp"(%w) : (tensor<3xf32>) -> tensor<3xf32>
  %1 = "sw.mul"(%x, %0) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  %2 = "sw.reduce"(%1) {kind = "add", axes = [0]} : (tensor<3xf32>) -> f32
  %ys = "sw.rebatch"(%2) {level = 1} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<8xf32>
}

// The rows of all elements go into one matmul.
// CHECK-LABEL: func.func @shared_matrix
// CHECK:         %[[TALL:.*]] = "sw.reshape"(%arg1, {{.*}} -> tensor<?x3xf32>
// CHECK-NEXT:    %[[PRODUCT:.*]] = "sw.matmul"(%[[TALL]], %arg2)
// CHECK-NEXT:    "sw.reshape"(%[[PRODUCT]], %arg0) {{.*}} -> tensor<?x2x5xf32>
func.func @shared_matrix(%n: i64, %xs: tensor<?x2x3xf32> {sw.sizes = [0]}, %w: tensor<3x5xf32>) -> tensor<?x2x5xf32> {
  "sw.begin_batch"(%n) {level = 1, size = "?"} : (i64) -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<?x2x3xf32>) -> tensor<2x3xf32>
  %0 = "sw.matmul"(%x, %w) : (tensor<2x3xf32>, tensor<3x5xf32>) -> tensor<2x5xf32>
  %ys = "sw.rebatch"(%0, %n) {level = 1} : (tensor<2x5xf32>, i64) -> tensor<?x2x5xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<?x2x5xf32>
}

// A branch that only does arithmetic becomes a select.
// CHECK-LABEL: func.func @harmless_branch
// CHECK-NOT:     scf.if
// CHECK:         %[[CHOSEN:.*]] = "sw.select"(%arg0,
// CHECK-NEXT:    return %[[CHOSEN]]
func.func @harmless_branch(%cs: tensor<8xi1>, %x: f32) -> tensor<8xf32> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %c = "sw.unbatch"(%cs) {level = 1} : (tensor<8xi1>) -> i1
  %0 = scf.if %c -> f32 {
    %1 = "sw.sqrt"(%x) : (f32) -> f32
    scf.yield %1 : f32
  } else {
    scf.yield %x : f32
  }
  %ys = "sw.rebatch"(%0) {level = 1} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<8xf32>
}

// Each side of the branch runs if any element takes it, and only those elements can fail its checks.
// CHECK-LABEL: func.func @masked_check
// CHECK:         %[[ANY:.*]] = "sw.reduce"(%arg0) {axes = [0], kind = "or"}
// CHECK-NEXT:    scf.if %[[ANY]] {
// CHECK-NEXT:      %[[BAD:.*]] = "sw.xor"(%arg1,
// CHECK-NEXT:      %[[FAILS:.*]] = "sw.and"(%arg0, %[[BAD]])
// CHECK-NEXT:      %[[SOME:.*]] = "sw.reduce"(%[[FAILS]]) {axes = [0], kind = "or"}
// CHECK-NEXT:      %[[NONE:.*]] = "sw.xor"(%[[SOME]],
// CHECK-NEXT:      "sw.check"(%[[NONE]]) {site = 3 : i64}
func.func @masked_check(%cs: tensor<8xi1>, %oks: tensor<8xi1>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %c = "sw.unbatch"(%cs) {level = 1} : (tensor<8xi1>) -> i1
  %ok = "sw.unbatch"(%oks) {level = 1} : (tensor<8xi1>) -> i1
  scf.if %c {
    "sw.check"(%ok) {site = 3} : (i1) -> ()
  }
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// A condition that is the same for all elements needs no mask.
// CHECK-LABEL: func.func @shared_branch
// CHECK-NEXT:    scf.if %arg0 {
// CHECK-NOT:       sw.and
// CHECK:           "sw.check"
func.func @shared_branch(%c: i1, %oks: tensor<8xi1>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %ok = "sw.unbatch"(%oks) {level = 1} : (tensor<8xi1>) -> i1
  scf.if %c {
    "sw.check"(%ok) {site = 3} : (i1) -> ()
  }
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// The loop runs for the largest trip count of any element. The carried value stays one scalar, and each element keeps
// the value from its own last iteration.
// CHECK-LABEL: func.func @own_length
// CHECK:         %[[CELL:.*]] = "sw.alloc"() {size = 8 : i64}
// CHECK:         %[[MAX:.*]] = "sw.reduce"(%arg0) {axes = [0], kind = "max"}
// CHECK:         %[[TRIPS:.*]] = "sw.max"(%[[MAX]],
// CHECK:         scf.for {{.*}} to %[[TRIPS]] {{.*}} -> (f32)
// CHECK:           %[[ACTIVE:.*]] = "sw.compare"({{.*}}) {predicate = "gt"}
// CHECK:           "sw.cos"({{.*}}) : (f32) -> f32
// CHECK:           %[[KEPT:.*]] = "sw.select"(%[[ACTIVE]],
// CHECK-NEXT:      "sw.write"(%[[CELL]], %[[KEPT]])
// CHECK:         %[[RESULTS:.*]] = "sw.read"(%[[CELL]])
// CHECK-NEXT:    return %[[RESULTS]]
func.func @own_length(%ns: tensor<8xi64>, %x: f32) -> tensor<8xf32> {
  %zero = "sw.constant"() {value = 0} : () -> i64
  %one = "sw.constant"() {value = 1} : () -> i64
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %n = "sw.unbatch"(%ns) {level = 1} : (tensor<8xi64>) -> i64
  %0 = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> f32 : i64 {
    %1 = "sw.cos"(%y) : (f32) -> f32
    scf.yield %1 : f32
  }
  %ys = "sw.rebatch"(%0) {level = 1} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<8xf32>
}

// The loop goes on while any element is active.
// CHECK-LABEL: func.func @own_end
// CHECK:         scf.while
// CHECK:           %[[OLD:.*]] = "sw.read"({{.*}} -> tensor<8xf32>
// CHECK:           %[[ACTIVE:.*]] = "sw.read"({{.*}} -> tensor<8xi1>
// CHECK:           %[[NEW:.*]] = "sw.exp"(%[[OLD]])
// CHECK:           "sw.select"(%[[ACTIVE]], %[[NEW]], %[[OLD]])
// CHECK:           %[[ANY:.*]] = "sw.reduce"({{.*}}) {axes = [0], kind = "or"}
// CHECK-NEXT:      scf.condition(%[[ANY]])
func.func @own_end(%xs: tensor<8xf32>, %limit: f32) -> tensor<8xf32> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8xf32>) -> f32
  %0 = scf.while (%y = %x) : (f32) -> f32 {
    %1 = "sw.exp"(%y) : (f32) -> f32
    %2 = "sw.compare"(%1, %limit) {predicate = "lt"} : (f32, f32) -> i1
    scf.condition(%2) %1 : f32
  } do {
  ^bb0(%y: f32):
    scf.yield %y : f32
  }
  %ys = "sw.rebatch"(%0) {level = 1} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<8xf32>
}

// The buffers of all elements become one. A write whose offset differs by element becomes a scatter.
// CHECK-LABEL: func.func @twin
// CHECK:         %[[TWIN:.*]] = "sw.alloc"() {size = 24 : i64}
// CHECK:         "sw.write"(%[[TWIN]], {{.*}}) {offset = 0 : i64, strides = [3, 1]}
// CHECK:         %[[POSITIONS:.*]] = "sw.add"({{.*}}, %arg0)
// CHECK:         "sw.scatter"(%[[TWIN]], {{.*}}, %[[POSITIONS]]) {kind = "set"}
// CHECK:         "sw.read"(%[[TWIN]]) {offset = 0 : i64, strides = [3, 1]}
func.func @twin(%is: tensor<8xi64>, %row: tensor<3xf32>, %x: f32) -> tensor<8x3xf32> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %i = "sw.unbatch"(%is) {level = 1} : (tensor<8xi64>) -> i64
  %buffer = "sw.alloc"() {size = 3} : () -> memref<?xf32>
  "sw.write"(%buffer, %row) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<3xf32>) -> ()
  "sw.write"(%buffer, %x, %i) {offset = "?", strides = []} : (memref<?xf32>, f32, i64) -> ()
  %0 = "sw.read"(%buffer) {offset = 0, strides = [1]} : (memref<?xf32>) -> tensor<3xf32>
  %ys = "sw.rebatch"(%0) {level = 1} : (tensor<3xf32>) -> tensor<8x3xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %ys : tensor<8x3xf32>
}

// Tensors whose size differs by element have no batched form, so a loop runs over the elements. Shared work stays
// outside that loop.
// CHECK-LABEL: func.func @loop_over_elements
// CHECK:         "sw.popcount"(%arg1)
// CHECK:         %[[STACK:.*]] = "sw.alloc"() {size = 8 : i64}
// CHECK:         scf.for %[[NUMBER:.*]] = {{.*}} to
// CHECK-NEXT:      "sw.slice"(%arg0, %[[NUMBER]])
// CHECK:           "sw.iota"
// CHECK:           "sw.write"(%[[STACK]], {{.*}}, %[[NUMBER]])
// CHECK-NEXT:    {{^ *[}]$}}
// CHECK-NEXT:    %[[ALL:.*]] = "sw.read"(%[[STACK]])
// CHECK-NEXT:    "sw.neg"(%[[ALL]])
func.func @loop_over_elements(%ns: tensor<8xi64>, %k: i64) -> tensor<8xi64> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %n = "sw.unbatch"(%ns) {level = 1} : (tensor<8xi64>) -> i64
  %0 = "sw.iota"(%n) : (i64) -> tensor<?xi64>
  %1 = "sw.reduce"(%0) {kind = "xor", axes = [0]} : (tensor<?xi64>) -> i64
  %2 = "sw.popcount"(%k) : (i64) -> i64
  %3 = "sw.sub"(%1, %2) : (i64, i64) -> i64
  %ys = "sw.rebatch"(%3) {level = 1} : (i64) -> tensor<8xi64>
  %4 = "sw.neg"(%ys) : (tensor<8xi64>) -> tensor<8xi64>
  "sw.end_batch"() {level = 1} : () -> ()
  return %4 : tensor<8xi64>
}

// CHECK-LABEL: func.func @nested
// CHECK-NEXT:    %[[X:.*]] = "sw.broadcast"(%arg0) {axes = [0]} : (tensor<2xf32>) -> tensor<2x3xf32>
// CHECK-NEXT:    %[[Y:.*]] = "sw.broadcast"(%arg1) {axes = [1]} : (tensor<3xf32>) -> tensor<2x3xf32>
// CHECK-NEXT:    %[[TABLE:.*]] = "sw.sub"(%[[X]], %[[Y]])
// CHECK-NEXT:    return %[[TABLE]]
func.func @nested(%xs: tensor<2xf32>, %ys: tensor<3xf32>) -> tensor<2x3xf32> {
  "sw.begin_batch"() {level = 1, size = 2} : () -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<2xf32>) -> f32
  "sw.begin_batch"() {level = 2, size = 3} : () -> ()
  %y = "sw.unbatch"(%ys) {level = 2} : (tensor<3xf32>) -> f32
  %0 = "sw.sub"(%x, %y) : (f32, f32) -> f32
  %row = "sw.rebatch"(%0) {level = 2} : (f32) -> tensor<3xf32>
  "sw.end_batch"() {level = 2} : () -> ()
  %table = "sw.rebatch"(%row) {level = 1} : (tensor<3xf32>) -> tensor<2x3xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %table : tensor<2x3xf32>
}
