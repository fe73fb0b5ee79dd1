// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-pack=cpu=x86-64-v3 | filecheck %s

// The panels' shape is (panel, depth, columns of a register tile).
// CHECK-LABEL: func.func @right_operand_in_panels
// CHECK:         %[[PANELS:.*]] = memref.alloc
// CHECK:         memref.reinterpret_cast %[[PANELS]] {{.*}} sizes: [{{[0-9]+}}, 300, {{[0-9]+}}]
// CHECK:         linalg.generic {{.*}} ["parallel", "parallel"]
// CHECK-NOT:     memref.alloc
// CHECK:         linalg.generic {{.*}} "reduction"]
// CHECK:           math.fma
func.func @right_operand_in_panels(%a: tensor<400x300xf32>, %b: tensor<300x500xf32>) -> tensor<400x500xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<400x300xf32>, tensor<300x500xf32>) -> tensor<400x500xf32>
  return %0 : tensor<400x500xf32>
}

// Threads share these by columns, so each packs its own as it goes.
// CHECK-LABEL: func.func @wide_right_operand
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @wide_right_operand(%a: tensor<200x300xf32>, %b: tensor<300x500xf32>) -> tensor<200x500xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<200x300xf32>, tensor<300x500xf32>) -> tensor<200x500xf32>
  return %0 : tensor<200x500xf32>
}

// The product runs transposed: the 40 rows are packed, and the weights stay where they are.
// CHECK-LABEL: func.func @linear_layer
// CHECK:         memref.reinterpret_cast {{.*}} sizes: [500, 40]
// CHECK:         memref.reinterpret_cast {{.*}} sizes: [3, 300, 16]
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @linear_layer(%x: tensor<40x300xf32>, %w: tensor<500x300xf32>) -> tensor<40x500xf32> {
  %0 = "sw.transpose"(%w) {permutation = [1, 0]} : (tensor<500x300xf32>) -> tensor<300x500xf32>
  %1 = "sw.matmul"(%x, %0) : (tensor<40x300xf32>, tensor<300x500xf32>) -> tensor<40x500xf32>
  return %1 : tensor<40x500xf32>
}

// CHECK-LABEL: func.func @short_rows_are_a_panel_already
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @short_rows_are_a_panel_already(%a: tensor<200x300xf32>, %b: tensor<300x16xf32>) -> tensor<200x16xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<200x300xf32>, tensor<300x16xf32>) -> tensor<200x16xf32>
  return %0 : tensor<200x16xf32>
}

// Each row of the result reads the same column of the points, so the column is gathered once.
// CHECK-LABEL: func.func @reused_column
// CHECK:         %[[COLUMN:.*]] = memref.alloc
// CHECK:         memref.reinterpret_cast %[[COLUMN]] {{.*}} sizes: [500], strides: [1]
// CHECK:         arith.subf
func.func @reused_column(%x: tensor<400x500xf32>, %points: tensor<500x3xf32>) -> tensor<400x500xf32> {
  %0 = "sw.slice"(%points) {starts = [0, 1], steps = [1, 1]} : (tensor<500x3xf32>) -> tensor<500x1xf32>
  %1 = "sw.reshape"(%0) : (tensor<500x1xf32>) -> tensor<500xf32>
  %2 = "sw.broadcast"(%1) {axes = [1]} : (tensor<500xf32>) -> tensor<400x500xf32>
  %3 = "sw.sub"(%x, %2) : (tensor<400x500xf32>, tensor<400x500xf32>) -> tensor<400x500xf32>
  return %3 : tensor<400x500xf32>
}

// CHECK-LABEL: func.func @operand_that_is_read_once
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @operand_that_is_read_once(%x: tensor<500x500xf32>) -> tensor<500x500xf32> {
  %0 = "sw.transpose"(%x) {permutation = [1, 0]} : (tensor<500x500xf32>) -> tensor<500x500xf32>
  %1 = "sw.sub"(%x, %0) : (tensor<500x500xf32>, tensor<500x500xf32>) -> tensor<500x500xf32>
  return %1 : tensor<500x500xf32>
}

// The operands are far larger than the result, so tiles pack them piecemeal.
// CHECK-LABEL: func.func @deep_product
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @deep_product(%a: tensor<200x20000xf32>, %b: tensor<20000x200xf32>) -> tensor<200x200xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<200x20000xf32>, tensor<20000x200xf32>) -> tensor<200x200xf32>
  return %0 : tensor<200x200xf32>
}
