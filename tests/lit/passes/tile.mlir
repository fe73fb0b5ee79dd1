// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-tile=cpu=x86-64-v3 | filecheck %s

!long = tensor<4000000xf32>
!matrix = tensor<4096x1000xf32>

// CHECK-LABEL: func.func @small_work_stays_whole
// CHECK-NOT:     scf.forall
// CHECK:         return
func.func @small_work_stays_whole(%x: tensor<100xf32>) -> tensor<100xf32> {
  %0 = "sw.exp"(%x) : (tensor<100xf32>) -> tensor<100xf32>
  return %0 : tensor<100xf32>
}

// CHECK-LABEL: func.func @unknown_work_is_cut_at_run_time
// CHECK:         scf.forall (%{{.*}}) in (%{{.*}})
// CHECK:           math.exp
func.func @unknown_work_is_cut_at_run_time(%n: i64, %x: tensor<?xf32> {sw.sizes = [0]}) -> tensor<?xf32> {
  %0 = "sw.exp"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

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

// CHECK-LABEL: func.func @work_after_a_product_joins_its_tile
// CHECK:         scf.forall
// CHECK:           math.fma
// CHECK-NOT:       scf.forall
// CHECK:           math.tanh
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @work_after_a_product_joins_its_tile(%x: !matrix, %w: tensor<1000x1000xf32>) -> !matrix {
  %0 = "sw.matmul"(%x, %w) : (!matrix, tensor<1000x1000xf32>) -> !matrix
  %1 = "sw.tanh"(%0) : (!matrix) -> !matrix
  return %1 : !matrix
}

// The product is cut by columns, and the work after it has two loops for the product's rows.
// CHECK-LABEL: func.func @work_after_a_wide_product_joins_its_tile
// CHECK:         scf.forall
// CHECK:           math.fma
// CHECK-NOT:       scf.forall
// CHECK:           math.tanh
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @work_after_a_wide_product_joins_its_tile(%x: tensor<32x4096xf32>, %w: !matrix) -> tensor<4x8x1000xf32> {
  %0 = "sw.matmul"(%x, %w) : (tensor<32x4096xf32>, !matrix) -> tensor<32x1000xf32>
  %1 = "sw.reshape"(%0) : (tensor<32x1000xf32>) -> tensor<4x8x1000xf32>
  %2 = "sw.tanh"(%1) : (tensor<4x8x1000xf32>) -> tensor<4x8x1000xf32>
  return %2 : tensor<4x8x1000xf32>
}

// CHECK-LABEL: func.func @cut_reduction_has_partial_results
// CHECK:         scf.forall
// CHECK:           arith.addf
// CHECK:         } {stepwell.least_shared
// CHECK:         linalg.generic {{.*}} ["reduction"]
// CHECK:           arith.addf
func.func @cut_reduction_has_partial_results(%x: !long) -> f32 {
  %0 = "sw.reduce"(%x) {axes = [0], kind = "add"} : (!long) -> f32
  return %0 : f32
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

// CHECK-LABEL: func.func @scatter_stays_in_order
// CHECK-NOT:     scf.forall
// CHECK:         return
func.func @scatter_stays_in_order(%a: memref<?xf32>, %x: !long, %at: tensor<4000000xi64>) {
  "sw.scatter"(%a, %x, %at) {kind = "add"} : (memref<?xf32>, !long, tensor<4000000xi64>) -> ()
  return
}
