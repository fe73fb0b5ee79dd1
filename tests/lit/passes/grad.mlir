// RUN: stepwell-opt %s --sw-grad --sw-simplify | filecheck %s

// The derivative of exp is its result, which is reused. The markers are gone.
// CHECK-LABEL: func.func @chain_rule
// CHECK-NEXT:    %[[TWO:.*]] = "sw.constant"
// CHECK-NEXT:    %[[EXP:.*]] = "sw.exp"(%arg0)
// CHECK-NEXT:    %[[SCALED:.*]] = "sw.mul"(%[[TWO]], %[[EXP]])
// CHECK-NEXT:    %[[OUTER:.*]] = "sw.mul"(%[[TWO]], %arg0)
// CHECK-NEXT:    %[[INNER:.*]] = "sw.mul"(%[[OUTER]], %[[EXP]])
// CHECK-NEXT:    %[[SUM:.*]] = "sw.add"(%[[SCALED]], %[[INNER]])
// CHECK-NEXT:    return %[[SUM]]
func.func @chain_rule(%a: f64) -> f64 {
  %two = "sw.constant"() {value = 2.0 : f64} : () -> f64
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  %e = "sw.exp"(%x) : (f64) -> f64
  %y = "sw.mul"(%x, %e) : (f64, f64) -> f64
  "sw.seed"(%y, %two) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// Only the tracked operand gets a matmul in the backward pass.
// CHECK-LABEL: func.func @matmul
// CHECK-NEXT:    %[[T:.*]] = "sw.transpose"(%arg0)
// CHECK-NEXT:    %[[G:.*]] = "sw.matmul"(%[[T]], %arg2)
// CHECK-NEXT:    return %[[G]]
func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %cotangent: tensor<2x4xf32>) -> tensor<3x4xf32> {
  "sw.begin_grad"() {level = 1} : () -> ()
  %w = "sw.track"(%b) {level = 1} : (tensor<3x4xf32>) -> tensor<3x4xf32>
  %y = "sw.matmul"(%a, %w) : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  "sw.seed"(%y, %cotangent) {level = 1} : (tensor<2x4xf32>, tensor<2x4xf32>) -> ()
  %g = "sw.gradient"(%w) {level = 1} : (tensor<3x4xf32>) -> tensor<3x4xf32>
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : tensor<3x4xf32>
}

// The value comes from the first operand, and the derivative from the second.
// CHECK-LABEL: func.func @surrogate
// CHECK-NEXT:    %[[FLOOR:.*]] = "sw.floor"(%arg0)
// CHECK-NEXT:    %[[G:.*]] = "sw.neg"(%arg1)
// CHECK-NEXT:    return %[[FLOOR]], %[[G]]
func.func @surrogate(%a: f64, %cotangent: f64) -> (f64, f64) {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  %value = "sw.floor"(%x) : (f64) -> f64
  %formula = "sw.neg"(%x) : (f64) -> f64
  %y = "sw.surrogate"(%value, %formula) : (f64, f64) -> f64
  "sw.seed"(%y, %cotangent) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %y, %g : f64, f64
}

// A buffer's cotangents are kept in a shadow buffer. The gradient of a read adds to the shadow. The gradient of a write
// reads the shadow and then zeroes it.
// CHECK-LABEL: func.func @buffer
// CHECK:         %[[SHADOW:.*]] = "sw.alloc"() {size = 8
// CHECK:         %[[OLD:.*]] = "sw.read"(%[[SHADOW]]) {offset = 2 : i64, strides = [1]}
// CHECK-NEXT:    %[[NEW:.*]] = "sw.add"(%[[OLD]], %arg1)
// CHECK-NEXT:    "sw.write"(%[[SHADOW]], %[[NEW]]) {offset = 2 : i64, strides = [1]}
// CHECK-NEXT:    %[[G:.*]] = "sw.read"(%[[SHADOW]]) {offset = 0 : i64, strides = [1]}
// CHECK:         "sw.write"(%[[SHADOW]], %{{.*}}) {offset = 0 : i64, strides = [1]}
// CHECK-NEXT:    return %[[G]]
func.func @buffer(%a: tensor<8xf64>, %cotangent: tensor<4xf64>) -> tensor<8xf64> {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (tensor<8xf64>) -> tensor<8xf64>
  %buffer = "sw.alloc"() {size = 8} : () -> memref<?xf64>
  "sw.write"(%buffer, %x) {offset = 0, strides = [1]} : (memref<?xf64>, tensor<8xf64>) -> ()
  %y = "sw.read"(%buffer) {offset = 2, strides = [1]} : (memref<?xf64>) -> tensor<4xf64>
  "sw.seed"(%y, %cotangent) {level = 1} : (tensor<4xf64>, tensor<4xf64>) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (tensor<8xf64>) -> tensor<8xf64>
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : tensor<8xf64>
}

// Only the loop-carried value is saved on a tape. The backward loop recomputes its square.
// CHECK-LABEL: func.func @loop
// CHECK:         %[[TAPE:.*]] = "sw.alloc"() {size = 100
// CHECK-NOT:     sw.alloc
// CHECK:         scf.for %[[I:.*]] = {{.*}} iter_args(%[[X:.*]] = %arg0)
// CHECK:           "sw.write"(%[[TAPE]], %[[X]], %[[I]])
// Beside the cotangent, the loop carries whether it is used, which it is not when the seed is zero.
// CHECK:         %[[USED:.*]] = "sw.compare"(%arg1,
// CHECK-NEXT:    %[[G:.*]]:2 = scf.for {{.*}} iter_args(%{{.*}} = %arg1, %{{.*}} = %[[USED]])
// CHECK:           %[[AGAIN:.*]] = "sw.read"(%[[TAPE]],
// CHECK-NEXT:      %[[SQUARE:.*]] = "sw.mul"(%[[AGAIN]], %[[AGAIN]])
// CHECK-NEXT:      "sw.cos"(%[[SQUARE]])
// CHECK:         return %[[G]]
func.func @loop(%a: f64, %cotangent: f64) -> f64 {
  %zero = "sw.constant"() {value = 0} : () -> i64
  %one = "sw.constant"() {value = 1} : () -> i64
  %count = "sw.constant"() {value = 100} : () -> i64
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  %y = scf.for %i = %zero to %count step %one iter_args(%now = %x) -> (f64) : i64 {
    %square = "sw.mul"(%now, %now) : (f64, f64) -> f64
    %next = "sw.sin"(%square) : (f64) -> f64
    scf.yield %next : f64
  }
  "sw.seed"(%y, %cotangent) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// Each run of the pass resolves the innermost level.
// CHECK-LABEL: func.func @nested
// CHECK:         "sw.begin_grad"() {level = 1
// CHECK-NOT:     level = 2
// CHECK:         %[[SLOPE:.*]] = "sw.cos"
// CHECK-NEXT:    "sw.seed"(%[[SLOPE]], %{{.*}}) {level = 1
func.func @nested(%a: f64) -> f64 {
  %one = "sw.constant"() {value = 1.0 : f64} : () -> f64
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  "sw.begin_grad"() {level = 2} : () -> ()
  %inner = "sw.track"(%x) {level = 2} : (f64) -> f64
  %y = "sw.sin"(%inner) : (f64) -> f64
  "sw.seed"(%y, %one) {level = 2} : (f64, f64) -> ()
  %slope = "sw.gradient"(%inner) {level = 2} : (f64) -> f64
  "sw.end_grad"() {level = 2} : () -> ()
  "sw.seed"(%slope, %one) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}
