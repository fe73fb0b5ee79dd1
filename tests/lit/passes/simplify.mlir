// RUN: stepwell-opt %s --sw-simplify | filecheck %s

// CHECK-LABEL: func.func @folds_constants
// CHECK-NEXT:    %[[SIX:.*]] = "sw.constant"() {value = 6.000000e+00 : f32}
// CHECK-NEXT:    %[[WRAPPED:.*]] = "sw.constant"() {value = -56 : i8}
// CHECK-NEXT:    return %[[SIX]], %[[WRAPPED]]
func.func @folds_constants() -> (f32, i8) {
  %two = "sw.constant"() {value = 2.0 : f32} : () -> f32
  %three = "sw.constant"() {value = 3.0 : f32} : () -> f32
  %product = "sw.mul"(%two, %three) : (f32, f32) -> f32
  %hundred = "sw.constant"() {value = 100 : i8} : () -> i8
  %sum = "sw.add"(%hundred, %hundred) : (i8, i8) -> i8
  return %product, %sum : f32, i8
}

// CHECK-LABEL: func.func @drops_exact_identities
// CHECK-NEXT:    return %arg0, %arg1
func.func @drops_exact_identities(%x: f32, %n: i64) -> (f32, i64) {
  %one = "sw.constant"() {value = 1.0 : f32} : () -> f32
  %zero = "sw.constant"() {value = 0.0 : f32} : () -> f32
  %minus_zero = "sw.constant"() {value = -0.0 : f32} : () -> f32
  %0 = "sw.mul"(%one, %x) : (f32, f32) -> f32
  %1 = "sw.add"(%0, %minus_zero) : (f32, f32) -> f32
  %2 = "sw.sub"(%1, %zero) : (f32, f32) -> f32
  %none = "sw.constant"() {value = 0 : i64} : () -> i64
  %3 = "sw.add"(%n, %none) : (i64, i64) -> i64
  return %2, %3 : f32, i64
}

// -0.0 + 0.0 is 0.0, and the other three identities fail for infinities or NaN.
// CHECK-LABEL: func.func @keeps_inexact_identities
// CHECK:         %[[ADD:.*]] = "sw.add"(%arg0
// CHECK-NEXT:    %[[MUL:.*]] = "sw.mul"(%arg0
// CHECK-NEXT:    %[[SUB:.*]] = "sw.sub"(%arg0, %arg0)
// CHECK-NEXT:    %[[EQ:.*]] = "sw.compare"(%arg0, %arg0)
// CHECK-NEXT:    return %[[ADD]], %[[MUL]], %[[SUB]], %[[EQ]]
func.func @keeps_inexact_identities(%x: f32) -> (f32, f32, f32, i1) {
  %zero = "sw.constant"() {value = 0.0 : f32} : () -> f32
  %0 = "sw.add"(%x, %zero) : (f32, f32) -> f32
  %1 = "sw.mul"(%x, %zero) : (f32, f32) -> f32
  %2 = "sw.sub"(%x, %x) : (f32, f32) -> f32
  %3 = "sw.compare"(%x, %x) {predicate = "eq"} : (f32, f32) -> i1
  return %0, %1, %2, %3 : f32, f32, f32, i1
}

// CHECK-LABEL: func.func @multiplies_only_by_an_exact_reciprocal
// CHECK:         %[[QUARTER:.*]] = "sw.constant"() {value = 2.500000e-01 : f32}
// CHECK:         "sw.mul"(%arg0, %[[QUARTER]])
// CHECK:         "sw.div"(%arg0
func.func @multiplies_only_by_an_exact_reciprocal(%x: f32) -> (f32, f32) {
  %four = "sw.constant"() {value = 4.0 : f32} : () -> f32
  %three = "sw.constant"() {value = 3.0 : f32} : () -> f32
  %0 = "sw.div"(%x, %four) : (f32, f32) -> f32
  %1 = "sw.div"(%x, %three) : (f32, f32) -> f32
  return %0, %1 : f32, f32
}

// Of 0.0 and -0.0, `max` gives its second operand, so it does not commute.
// CHECK-LABEL: func.func @shares_equal_ops
// CHECK-NEXT:    %[[SUM:.*]] = "sw.add"
// CHECK-NEXT:    %[[XY:.*]] = "sw.max"(%arg0, %arg1)
// CHECK-NEXT:    %[[YX:.*]] = "sw.max"(%arg1, %arg0)
// CHECK-NEXT:    return %[[SUM]], %[[SUM]], %[[XY]], %[[YX]]
func.func @shares_equal_ops(%x: f32, %y: f32) -> (f32, f32, f32, f32) {
  %0 = "sw.add"(%x, %y) : (f32, f32) -> f32
  %1 = "sw.add"(%y, %x) : (f32, f32) -> f32
  %2 = "sw.max"(%x, %y) : (f32, f32) -> f32
  %3 = "sw.max"(%y, %x) : (f32, f32) -> f32
  return %0, %1, %2, %3 : f32, f32, f32, f32
}

// The two buffers may alias.
// CHECK-LABEL: func.func @shares_reads_until_a_write
// CHECK-NEXT:    %[[BEFORE:.*]] = "sw.read"
// CHECK-NEXT:    "sw.write"(%arg1, %[[BEFORE]])
// CHECK-NEXT:    %[[AFTER:.*]] = "sw.read"
// CHECK-NEXT:    return %[[BEFORE]], %[[AFTER]]
func.func @shares_reads_until_a_write(%a: memref<?xf32>, %b: memref<?xf32>) -> (f32, f32) {
  %0 = "sw.read"(%a) {offset = 0, strides = []} : (memref<?xf32>) -> f32
  %1 = "sw.read"(%a) {offset = 0, strides = []} : (memref<?xf32>) -> f32
  "sw.write"(%b, %1) {offset = 1, strides = []} : (memref<?xf32>, f32) -> ()
  %2 = "sw.read"(%a) {offset = 0, strides = []} : (memref<?xf32>) -> f32
  return %0, %2 : f32, f32
}

// CHECK-LABEL: func.func @reads_again_in_a_loop_that_writes
// CHECK:         "sw.read"
// CHECK:         scf.for
// CHECK-NEXT:      "sw.read"
func.func @reads_again_in_a_loop_that_writes(%a: memref<?xf32>, %n: index) -> f32 {
  %first = "sw.read"(%a) {offset = 0, strides = []} : (memref<?xf32>) -> f32
  scf.for %i = %n to %n step %n {
    %0 = "sw.read"(%a) {offset = 0, strides = []} : (memref<?xf32>) -> f32
    %1 = "sw.neg"(%0) : (f32) -> f32
    "sw.write"(%a, %1) {offset = 0, strides = []} : (memref<?xf32>, f32) -> ()
  }
  return %first : f32
}

// CHECK-LABEL: func.func @drops_dead_ops_but_no_check_that_may_fail
// CHECK-NEXT:    "sw.check"(%arg1) {site = 1 : i64}
// CHECK-NEXT:    return
func.func @drops_dead_ops_but_no_check_that_may_fail(%x: f32, %holds: i1) {
  %0 = "sw.exp"(%x) : (f32) -> f32
  %never_read = "sw.alloc"() {size = 1} : () -> memref<?xf32>
  "sw.write"(%never_read, %0) {offset = 0, strides = []} : (memref<?xf32>, f32) -> ()
  %true = "sw.constant"() {value = true} : () -> i1
  "sw.check"(%true) {site = 0} : (i1) -> ()
  "sw.check"(%holds) {site = 1} : (i1) -> ()
  return
}

// CHECK-LABEL: func.func @cancels_transposes
// CHECK-NEXT:    return %arg0
func.func @cancels_transposes(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = "sw.transpose"(%x) {permutation = [1, 2, 0]} : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %1 = "sw.transpose"(%0) {permutation = [2, 0, 1]} : (tensor<3x4x2xf32>) -> tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: func.func @selects_instead_of_a_cheap_branch
// CHECK-NEXT:    %[[NEGATED:.*]] = "sw.neg"
// CHECK-NEXT:    "sw.select"(%arg0, %[[NEGATED]], %arg1)
func.func @selects_instead_of_a_cheap_branch(%c: i1, %x: f32) -> f32 {
  %0 = scf.if %c -> f32 {
    %1 = "sw.neg"(%x) : (f32) -> f32
    scf.yield %1 : f32
  } else {
    scf.yield %x : f32
  }
  return %0 : f32
}

// The condition may be what keeps the read in bounds.
// CHECK-LABEL: func.func @keeps_a_read_in_its_branch
// CHECK-NEXT:    scf.if
// CHECK-NEXT:      "sw.read"
func.func @keeps_a_read_in_its_branch(%c: i1, %x: f32, %a: memref<?xf32>) -> f32 {
  %0 = scf.if %c -> f32 {
    %1 = "sw.read"(%a) {offset = 9, strides = []} : (memref<?xf32>) -> f32
    scf.yield %1 : f32
  } else {
    scf.yield %x : f32
  }
  return %0 : f32
}

// CHECK-LABEL: func.func @gathers_in_the_order_of_a_reshape
// CHECK-NEXT:    %[[INDICES:.*]] = "sw.transpose"(%arg1)
// CHECK-NEXT:    %[[GATHERED:.*]] = "sw.gather"(%arg0, %[[INDICES]])
// CHECK-NEXT:    "sw.reshape"(%[[GATHERED]])
func.func @gathers_in_the_order_of_a_reshape(%x: tensor<9xf32>, %at: tensor<2x3xi64>) -> tensor<6xf32> {
  %0 = "sw.gather"(%x, %at) : (tensor<9xf32>, tensor<2x3xi64>) -> tensor<2x3xf32>
  %1 = "sw.transpose"(%0) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %2 = "sw.reshape"(%1) : (tensor<3x2xf32>) -> tensor<6xf32>
  return %2 : tensor<6xf32>
}
