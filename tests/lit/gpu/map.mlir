// RUN: stepwell-opt %s --split-input-file --sw-to-linalg --sw-fuse --sw-bufferize=transposes=false --sw-gpu-map | filecheck %s

// CHECK-LABEL:   func.func @equal_kernels_become_one
// CHECK-COUNT-2:   gpu.launch_func @kernels::@elementwise_0
// CHECK:         gpu.func @elementwise_0
// CHECK:           vector.load {{.*}} vector<4xf32>
// CHECK:           vector.store
// CHECK-NOT:     gpu.func
!row = tensor<4096xf32>
func.func @equal_kernels_become_one(%x: !row, %y: !row) -> (!row, !row) {
  %0 = "sw.neg"(%x) : (!row) -> !row
  %1 = "sw.neg"(%y) : (!row) -> !row
  return %0, %1 : !row, !row
}

// -----

// CHECK-LABEL: func.func @a_long_sum_is_cut
// CHECK:         gpu.launch_func @kernels::@reduction_0
// CHECK:         gpu.launch_func @kernels::@reduction_1
// CHECK:       gpu.func @reduction_0{{.*}} workgroup(
// CHECK:         gpu.shuffle xor
// CHECK:         gpu.barrier
func.func @a_long_sum_is_cut(%x: tensor<4000000xf32>) -> f32 {
  %0 = "sw.reduce"(%x) {axes = [0], kind = "add"} : (tensor<4000000xf32>) -> f32
  return %0 : f32
}

// -----

// CHECK-LABEL: func.func @a_matmul_takes_its_epilogue
// CHECK-NOT:     memref.alloc
// CHECK:         gpu.launch_func @kernels::@matmul_0
// CHECK-NEXT:    return
// CHECK:         math.fma {{.*}} vector<4xf32>
// CHECK:         math.tanh
!matrix = tensor<100x100xf32>
func.func @a_matmul_takes_its_epilogue(%a: !matrix, %b: !matrix) -> !matrix {
  %0 = "sw.matmul"(%a, %b) : (!matrix, !matrix) -> !matrix
  %1 = "sw.tanh"(%0) : (!matrix) -> !matrix
  return %1 : !matrix
}

// -----

// CHECK-LABEL: func.func @ordered_nests
// CHECK:         gpu.launch_func @kernels::@scan_
// CHECK:         gpu.launch_func @kernels::@scatter_
// CHECK:         gpu.shuffle up
// CHECK:         memref.atomic_rmw addi
!numbers = tensor<500xi64>
func.func @ordered_nests(%counts: memref<?xi64>, %x: !numbers, %at: !numbers) {
  %0 = "sw.scan"(%x) {axis = 0 : i64, kind = "add"} : (!numbers) -> !numbers
  "sw.scatter"(%counts, %0, %at) {kind = "add"} : (memref<?xi64>, !numbers, !numbers) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @a_recurrence_is_one_thread
// CHECK-NOT:     scf.for
// CHECK:         gpu.launch_func @kernels::@scalar_loop_0
// CHECK:       gpu.func @scalar_loop_0{{.*}}known_block_size = array<i32: 1, 1, 1>
// CHECK:         scf.for
func.func @a_recurrence_is_one_thread(%x: memref<?xi64>, %n: index) {
  %one = arith.constant 1 : index
  scf.for %i = %one to %n step %one {
    %before = arith.subi %i, %one : index
    %value = memref.load %x[%before] : memref<?xi64>
    memref.store %value, %x[%i] : memref<?xi64>
  }
  return
}

// -----

// The one-thread kernel runs only if the guard of the grid fails.
// CHECK-LABEL: func.func @independent_iterations_are_a_grid
// CHECK:         scf.if
// CHECK:           gpu.launch_func @kernels::@grid_0
// CHECK:         scf.if
// CHECK:           gpu.launch_func @kernels::@scalar_loop_1
func.func @independent_iterations_are_a_grid(%x: memref<?xi64>, %n: index) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  scf.for %i = %zero to %n step %one {
    %value = arith.index_cast %i : index to i64
    memref.store %value, %x[%i] : memref<?xi64>
  }
  return
}

// -----

// CHECK-LABEL: func.func @a_large_matmul_asks_for_cublas
// CHECK:         call @stepwell_has_cublas
// CHECK:         scf.if
// CHECK:           call @stepwell_gemm_request
// CHECK:         } else {
// CHECK:           gpu.launch_func @kernels::@matmul_0
!matrix = tensor<512x512xf32>
func.func @a_large_matmul_asks_for_cublas(%a: !matrix, %b: !matrix) -> !matrix {
  %0 = "sw.matmul"(%a, %b) : (!matrix, !matrix) -> !matrix
  return %0 : !matrix
}
