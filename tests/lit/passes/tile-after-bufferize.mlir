// How sw-tile works with the temporaries and loop orders that sw-fuse and sw-bufferize choose. See also tile.mlir.
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-tile=cpu=x86-64-v3 | filecheck %s

!long = tensor<4000000xf32>
!matrix = tensor<4096x1000xf32>

// A softmax leaves several linalg ops after fusion. They share one loop over tiles of rows.
// CHECK-LABEL: func.func @temporaries_shrink_to_a_tile
// CHECK-NOT:     {{memref.alloc|linalg.generic|4096000}}
// CHECK:         scf.forall
// CHECK-NOT:       {{scf.forall|4096000}}
// CHECK:           math.exp
// CHECK-NOT:       scf.forall
// CHECK:           arith.divf
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @temporaries_shrink_to_a_tile(%x: !matrix) -> !matrix {
  %0 = "sw.exp"(%x) : (!matrix) -> !matrix
  %1 = "sw.reduce"(%0) {axes = [1], kind = "add"} : (!matrix) -> tensor<4096xf32>
  %2 = "sw.broadcast"(%1) {axes = [0]} : (tensor<4096xf32>) -> !matrix
  %3 = "sw.div"(%0, %2) : (!matrix, !matrix) -> !matrix
  return %3 : !matrix
}

// The matmul is tiled by columns. The tanh has two loops for the matmul's rows, and still joins its tiles.
// CHECK-LABEL: func.func @work_after_a_wide_matmul_joins_its_tile
// CHECK:         scf.forall
// CHECK:           math.fma
// CHECK-NOT:       scf.forall
// CHECK:           math.tanh
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @work_after_a_wide_matmul_joins_its_tile(%x: tensor<32x4096xf32>, %w: !matrix) -> tensor<4x8x1000xf32> {
  %0 = "sw.matmul"(%x, %w) : (tensor<32x4096xf32>, !matrix) -> tensor<32x1000xf32>
  %1 = "sw.reshape"(%0) : (tensor<32x1000xf32>) -> tensor<4x8x1000xf32>
  %2 = "sw.tanh"(%1) : (tensor<4x8x1000xf32>) -> tensor<4x8x1000xf32>
  return %2 : tensor<4x8x1000xf32>
}

// a[1:] = -a[:-1]: a tile would overwrite what the next has yet to read.
// CHECK-LABEL: func.func @overlapping_write_waits_for_every_read
// CHECK:         scf.forall
// CHECK:         } {stepwell.least_shared
// CHECK:         scf.forall
func.func @overlapping_write_waits_for_every_read(%a: memref<?xf32>) {
  %0 = "sw.read"(%a) {offset = 0, strides = [1]} : (memref<?xf32>) -> !long
  %1 = "sw.neg"(%0) : (!long) -> !long
  "sw.write"(%a, %1) {offset = 1, strides = [1]} : (memref<?xf32>, !long) -> ()
  return
}
