// RUN: stepwell-opt %s --split-input-file --verify-diagnostics

func.func @splats() {
  %0 = "sw.constant"() {value = dense<1> : tensor<1000000000000xi64>} : () -> tensor<1000000000000xi64>
  // expected-error @+1 {{has too many elements}}
  %1 = "sw.constant"() {value = dense<1> : tensor<2000000000000000000xi64>} : () -> tensor<2000000000000000000xi64>
  return
}

// -----

func.func @elementwise(%x: tensor<4xf32>, %long: tensor<5xf32>, %ints: tensor<4xi32>, %n: i32, %buffer: memref<?xf32>, %odd: tensor<f32>) {
  // expected-error @+1 {{'sw.add' op operands must have one shape, but got tensor<4xf32> and tensor<5xf32>}}
  %0 = "sw.add"(%x, %long) : (tensor<4xf32>, tensor<5xf32>) -> tensor<4xf32>
  // expected-error @+1 {{operands must have one element type}}
  %1 = "sw.add"(%x, %ints) : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  // expected-error @+1 {{does not take int32 elements}}
  %2 = "sw.exp"(%ints) : (tensor<4xi32>) -> tensor<4xi32>
  // expected-error @+1 {{result must be tensor<4xf32>, but is tensor<4xi32>}}
  %3 = "sw.neg"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  // expected-error @+1 {{has unknown attribute 'fast'}}
  %4 = "sw.neg"(%x) {fast} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{operand 0 must be a scalar or a tensor}}
  %5 = "sw.neg"(%buffer) : (memref<?xf32>) -> memref<?xf32>
  // expected-error @+1 {{is not a scalar, a tensor of rank 1 or more}}
  %6 = "sw.neg"(%odd) : (tensor<f32>) -> tensor<f32>
  // expected-error @+1 {{needs attribute 'predicate'}}
  %7 = "sw.compare"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // expected-error @+1 {{must be one of eq, ne, lt, le, gt, ge}}
  %8 = "sw.compare"(%x, %x) {predicate = "near"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // expected-error @+1 {{the condition must have i1 elements}}
  %9 = "sw.select"(%x, %x, %x) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{is not a scalar}}
  %10 = "sw.cast"(%x) : (tensor<4xf32>) -> tensor<4xf128>
  // expected-error @+1 {{result must be tensor<4xf32>}}
  %11 = "sw.cast"(%x) : (tensor<4xf32>) -> memref<?xf32>
  // expected-error @+1 {{two numeric types of one width}}
  %12 = "sw.bitcast"(%x) : (tensor<4xf32>) -> tensor<4xi64>
  // expected-error @+1 {{takes i64 scalars}}
  %13 = "sw.overflows"(%n, %n) {of = "add"} : (i32, i32) -> i1
  return
}

// -----

func.func @structure(%x: tensor<2x3xf32>, %s: f32, %n: i64, %ints: tensor<4xi32>) {
  // expected-error @+1 {{must be a number or dense elements}}
  %0 = "sw.constant"() {value = "one"} : () -> f32
  // expected-error @+1 {{must be a number or dense elements}}
  %1 = "sw.constant"() {value = 1 : index} : () -> i64
  // expected-error @+1 {{result must be f64}}
  %2 = "sw.constant"() {value = 1.0 : f64} : () -> f32
  // expected-error @+1 {{must have rank 1}}
  %3 = "sw.iota"() : () -> tensor<2x2xi64>
  // expected-error @+1 {{fewer index operands}}
  %4 = "sw.iota"() : () -> tensor<?xi64>
  // expected-error @+1 {{more index operands}}
  %5 = "sw.iota"(%n) : (i64) -> tensor<2xi64>
  // expected-error @+1 {{cannot broadcast size 3 to 4}}
  %6 = "sw.broadcast"(%x) {axes = [0, 1]} : (tensor<2x3xf32>) -> tensor<2x4xf32>
  // expected-error @+1 {{must be ascending axes below 2}}
  %7 = "sw.broadcast"(%x) {axes = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  // expected-error @+1 {{must keep the number of elements}}
  %8 = "sw.reshape"(%x) : (tensor<2x3xf32>) -> tensor<5xf32>
  // expected-error @+1 {{must order all 2 axes}}
  %9 = "sw.transpose"(%x) {permutation = [0, 0]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{must be a list of integers}}
  %10 = "sw.transpose"(%x) {permutation = [1.0, 0.0]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{runs out of axis 1}}
  %11 = "sw.slice"(%x) {starts = [0, 1], steps = [1, 1]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{one index operand for each of its axes}}
  %12 = "sw.gather"(%x, %n) : (tensor<2x3xf32>, i64) -> f32
  // expected-error @+1 {{indices must have i64 elements}}
  %13 = "sw.gather"(%x, %ints, %ints) : (tensor<2x3xf32>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xf32>
  // expected-error @+1 {{must be ascending axes below 2}}
  %14 = "sw.reduce"(%x) {axes = [2], kind = "add"} : (tensor<2x3xf32>) -> f32
  // expected-error @+1 {{does not take float32 elements}}
  %15 = "sw.reduce"(%x) {axes = [0, 1], kind = "xor"} : (tensor<2x3xf32>) -> f32
  // expected-error @+1 {{must be ascending axes below 2}}
  %16 = "sw.scan"(%x) {axis = -1, kind = "add"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{cannot contract size 3 with size 2}}
  %17 = "sw.matmul"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{one rank, of at least 2}}
  %18 = "sw.matmul"(%s, %s) : (f32, f32) -> f32
  // expected-error @+1 {{needs a tensor}}
  %19 = "sw.sort"(%s) : (f32) -> f32
  return
}

// -----

func.func @effects(%buffer: memref<?xf32>, %x: tensor<4xf32>, %ints: tensor<4xi32>, %n: i64, %holds: i1) {
  // expected-error @+1 {{must not be negative}}
  %0 = "sw.alloc"() {size = -1} : () -> memref<?xf32>
  // expected-error @+1 {{operand 0 must be a buffer}}
  %1 = "sw.read"(%x) {offset = 0, strides = [1]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{one stride for each axis}}
  %2 = "sw.read"(%buffer) {offset = 0, strides = []} : (memref<?xf32>) -> tensor<4xf32>
  // expected-error @+1 {{one element type}}
  "sw.write"(%buffer, %ints) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<4xi32>) -> ()
  // expected-error @+1 {{positions must have i64 elements}}
  "sw.scatter"(%buffer, %x, %ints) {kind = "set"} : (memref<?xf32>, tensor<4xf32>, tensor<4xi32>) -> ()
  // expected-error @+1 {{must be an i1 scalar}}
  "sw.check"(%n) {site = 0} : (i64) -> ()
  // expected-error @+1 {{up to four i64 details}}
  "sw.check"(%holds, %n, %n, %n, %n, %n) {site = 0} : (i1, i64, i64, i64, i64, i64) -> ()
  // expected-error @+1 {{'site' must be an index}}
  "sw.check"(%holds) {site = -1} : (i1) -> ()
  return
}

// -----

func.func @operand_count(%x: f32) {
  // expected-error @+1 {{expects exactly 2 operands, but got 1}}
  %0 = "sw.add"(%x) : (f32) -> f32
  return
}

// -----

func.func @index_type(%n: i32) {
  // expected-error @+1 {{expected 'i64' but got 'i32'}}
  %0 = "sw.iota"(%n) : (i32) -> tensor<?xi64>
  return
}

// -----

func.func @unknown_op(%x: f32) {
  // expected-error @+1 {{unregistered operation 'sw.frobnicate'}}
  %0 = "sw.frobnicate"(%x) : (f32) -> f32
  return
}
