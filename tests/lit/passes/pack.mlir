// RUN: stepwell-opt %s --sw-pack=cpu=x86-64-v3 | filecheck %s

// Passes after sw-bufferize take flat buffers (%X), which linalg ops see through views (%x).
!flat = memref<?xf32>
#matmul = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#every_row = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
  iterator_types = ["parallel", "parallel"]
}
#transpose = {
  indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>],
  iterator_types = ["parallel", "parallel"]
}
#matmul_by_columns = {
  indexing_maps = [affine_map<(j, i, k) -> (i, k)>, affine_map<(j, i, k) -> (k, j)>, affine_map<(j, i, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// B is copied into panels that are as wide as a register tile: B[k, j] goes to panels[j / 16, k, j % 16]. The last of
// the 32 panels is only partly used. The matmul then loads from the panels.
// CHECK-LABEL: func.func @right_operand_in_panels(
// CHECK:         %[[B:.*]] = memref.reinterpret_cast %arg1
// CHECK:         %[[BUFFER:.*]] = memref.alloc
// CHECK-NEXT:    %[[PANELS:.*]] = memref.reinterpret_cast %[[BUFFER]] to offset: [0], sizes: [32, 300, 16]
// CHECK-NEXT:    linalg.generic {{.*}} ins(%[[B]] : memref<300x500xf32>) {
// CHECK-NEXT:    ^bb0(%[[ELEMENT:.*]]: f32):
// CHECK-NEXT:      %[[J:.*]] = linalg.index 1
// CHECK-NEXT:      %[[WIDTH:.*]] = arith.constant 16
// CHECK-NEXT:      %[[PANEL:.*]] = arith.divui %[[J]], %[[WIDTH]]
// CHECK-NEXT:      %[[K:.*]] = linalg.index 0
// CHECK-NEXT:      %[[MINUS_WIDTH:.*]] = arith.constant -16
// CHECK-NEXT:      %[[MINUS_START:.*]] = arith.muli %[[PANEL]], %[[MINUS_WIDTH]]
// CHECK-NEXT:      %[[COLUMN:.*]] = arith.addi %[[J]], %[[MINUS_START]]
// CHECK-NEXT:      memref.store %[[ELEMENT]], %[[PANELS]][%[[PANEL]], %[[K]], %[[COLUMN]]]
// CHECK:         linalg.fill
// CHECK-NEXT:    linalg.generic {{.*}} ins(%{{[a-z_0-9]+}} : memref<400x300xf32>) outs
// CHECK:           %[[RIGHT:.*]] = memref.load %[[PANELS]]
// CHECK-NEXT:      math.fma %{{.*}}, %[[RIGHT]],
func.func @right_operand_in_panels(%A: !flat, %B: !flat, %C: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [400, 300], strides: [300, 1] : !flat to memref<400x300xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [300, 500], strides: [500, 1] : !flat to memref<300x500xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [400, 500], strides: [500, 1] : !flat to memref<400x500xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<400x500xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x500xf32>) outs(%c : memref<400x500xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// An operand that two matmuls read is packed once.
// CHECK-LABEL: func.func @two_matmuls_share_the_panels(
// CHECK:         memref.alloc
// CHECK-NEXT:    %[[PANELS:.*]] = memref.reinterpret_cast
// CHECK-NOT:     memref.alloc
// CHECK:           memref.load %[[PANELS]][
// CHECK-NOT:     memref.alloc
// CHECK:           memref.load %[[PANELS]][
func.func @two_matmuls_share_the_panels(%A: !flat, %B: !flat, %C: !flat, %D: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [400, 300], strides: [300, 1] : !flat to memref<400x300xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [300, 160], strides: [160, 1] : !flat to memref<300x160xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [400, 160], strides: [160, 1] : !flat to memref<400x160xf32>
  %d = memref.reinterpret_cast %D to offset: [0], sizes: [400, 160], strides: [160, 1] : !flat to memref<400x160xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<400x160xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x160xf32>) outs(%c : memref<400x160xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  linalg.fill ins(%zero : f32) outs(%d : memref<400x160xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x160xf32>) outs(%d : memref<400x160xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// B changes between the two matmuls, so it is packed again.
// CHECK-LABEL: func.func @write_invalidates_the_panels(
// CHECK:         memref.alloc
// CHECK-NEXT:    %[[OLD:.*]] = memref.reinterpret_cast
// CHECK:           memref.load %[[OLD]][
// CHECK:         memref.store %{{.*}}, %arg1
// CHECK:         memref.alloc
// CHECK-NEXT:    %[[NEW:.*]] = memref.reinterpret_cast
// CHECK:           memref.load %[[NEW]][
func.func @write_invalidates_the_panels(%A: !flat, %B: !flat, %C: !flat, %D: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [400, 300], strides: [300, 1] : !flat to memref<400x300xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [300, 160], strides: [160, 1] : !flat to memref<300x160xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [400, 160], strides: [160, 1] : !flat to memref<400x160xf32>
  %d = memref.reinterpret_cast %D to offset: [0], sizes: [400, 160], strides: [160, 1] : !flat to memref<400x160xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<400x160xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x160xf32>) outs(%c : memref<400x160xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  %first = arith.constant 0 : index
  memref.store %zero, %B[%first] : !flat
  linalg.fill ins(%zero : f32) outs(%d : memref<400x160xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x160xf32>) outs(%d : memref<400x160xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// The rows of B are as short as a panel's, so a copy would gain nothing.
// CHECK-LABEL: func.func @short_rows_are_not_packed(
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @short_rows_are_not_packed(%A: !flat, %B: !flat, %C: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [400, 300], strides: [300, 1] : !flat to memref<400x300xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [300, 16], strides: [16, 1] : !flat to memref<300x16xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [400, 16], strides: [16, 1] : !flat to memref<400x16xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<400x16xf32>)
  linalg.generic #matmul ins(%a, %b : memref<400x300xf32>, memref<300x16xf32>) outs(%c : memref<400x16xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// B is far larger than both the L2 cache and the result, so a packed copy would dominate the peak memory.
// CHECK-LABEL: func.func @deep_matmul_is_not_packed(
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @deep_matmul_is_not_packed(%A: !flat, %B: !flat, %C: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [200, 20000], strides: [20000, 1]
      : !flat to memref<200x20000xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [20000, 200], strides: [200, 1]
      : !flat to memref<20000x200xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [200, 200], strides: [200, 1] : !flat to memref<200x200xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<200x200xf32>)
  linalg.generic #matmul ins(%a, %b : memref<200x20000xf32>, memref<20000x200xf32>) outs(%c : memref<200x200xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// The first case again, but with the column loop outermost. Each tile will read only its own columns of B, so there is
// no shared copy to make.
// CHECK-LABEL: func.func @columns_outermost(
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @columns_outermost(%A: !flat, %B: !flat, %C: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [400, 300], strides: [300, 1] : !flat to memref<400x300xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [300, 500], strides: [500, 1] : !flat to memref<300x500xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [400, 500], strides: [500, 1] : !flat to memref<400x500xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<400x500xf32>)
  linalg.generic #matmul_by_columns ins(%a, %b : memref<400x300xf32>, memref<300x500xf32>)
      outs(%c : memref<400x500xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// x - points[:, 1]: all 400 rows read the same strided column, so it is copied into a contiguous buffer first.
// CHECK-LABEL: func.func @reused_strided_operand(
// CHECK:         %[[BUFFER:.*]] = memref.alloc
// CHECK-NEXT:    %[[COPY:.*]] = memref.reinterpret_cast %[[BUFFER]] to offset: [0], sizes: [500], strides: [1]
// CHECK-NEXT:    %[[COLUMN:.*]] = memref.reinterpret_cast %arg1 to offset: [1], sizes: [500], strides: [3]
// CHECK-NEXT:    linalg.generic {{.*}} ins(%[[COLUMN]] : {{.*}}) outs(%[[COPY]] :
// CHECK:         linalg.generic {{.*}} ins(%{{.*}}, %[[COPY]] :
// CHECK:           arith.subf
func.func @reused_strided_operand(%X: !flat, %Points: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [400, 500], strides: [500, 1] : !flat to memref<400x500xf32>
  %column = memref.reinterpret_cast %Points to offset: [1], sizes: [500], strides: [3]
      : !flat to memref<500xf32, strided<[3], offset: 1>>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [400, 500], strides: [500, 1] : !flat to memref<400x500xf32>
  linalg.generic #every_row ins(%x, %column : memref<400x500xf32>, memref<500xf32, strided<[3], offset: 1>>)
      outs(%y : memref<400x500xf32>) {
  ^bb0(%in: f32, %point: f32, %out: f32):
    %0 = arith.subf %in, %point : f32
    linalg.yield %0 : f32
  }
  return
}

// With only 4 rows, the same copy would not pay.
// CHECK-LABEL: func.func @rarely_reused_strided_operand(
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @rarely_reused_strided_operand(%X: !flat, %Points: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [4, 500], strides: [500, 1] : !flat to memref<4x500xf32>
  %column = memref.reinterpret_cast %Points to offset: [1], sizes: [500], strides: [3]
      : !flat to memref<500xf32, strided<[3], offset: 1>>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [4, 500], strides: [500, 1] : !flat to memref<4x500xf32>
  linalg.generic #every_row ins(%x, %column : memref<4x500xf32>, memref<500xf32, strided<[3], offset: 1>>)
      outs(%y : memref<4x500xf32>) {
  ^bb0(%in: f32, %point: f32, %out: f32):
    %0 = arith.subf %in, %point : f32
    linalg.yield %0 : f32
  }
  return
}

// A transpose reads each element once, so a copy would only add work.
// CHECK-LABEL: func.func @operand_that_is_read_once(
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @operand_that_is_read_once(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [500, 500], strides: [500, 1] : !flat to memref<500x500xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [500, 500], strides: [500, 1] : !flat to memref<500x500xf32>
  linalg.generic #transpose ins(%x : memref<500x500xf32>) outs(%y : memref<500x500xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}
