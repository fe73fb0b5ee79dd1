// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-vectorize=cpu=x86-64-v4 | filecheck %s

// CHECK-LABEL: func.func @whole_vectors_need_no_tail
// CHECK:         scf.for
// CHECK:           vector.load {{.*}} vector<{{16|32|64|128}}xf32>
// CHECK:           arith.negf
// CHECK:           vector.store
// CHECK-NOT:     {{masked|memref.store|linalg}}
// CHECK:         return
func.func @whole_vectors_need_no_tail(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %0 = "sw.neg"(%x) : (tensor<1024xf32>) -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}

// CHECK-LABEL: func.func @unknown_length_has_a_masked_tail
// CHECK:         scf.for
// CHECK:           vector.store
// CHECK:         vector.maskedload
// CHECK:         vector.maskedstore
func.func @unknown_length_has_a_masked_tail(%n: i64, %x: tensor<?xf32> {sw.sizes = [0]}) -> tensor<?xf32> {
  %0 = "sw.neg"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func.func @dense_axes_become_one_loop
// CHECK:         scf.for
// CHECK-NOT:     scf.for
// CHECK:         return
func.func @dense_axes_become_one_loop(%x: tensor<256x5x3xf32>) -> tensor<256x5x3xf32> {
  %0 = "sw.neg"(%x) : (tensor<256x5x3xf32>) -> tensor<256x5x3xf32>
  return %0 : tensor<256x5x3xf32>
}

// CHECK-LABEL: func.func @sum_stays_in_registers
// CHECK:         scf.for {{.*}} iter_args({{.*}}) -> (vector<
// CHECK-NOT:       store
// CHECK:           arith.addf {{.*}} : vector<
// CHECK-NOT:       store
// CHECK:           scf.yield
func.func @sum_stays_in_registers(%x: tensor<4096xf32>) -> f32 {
  %0 = "sw.reduce"(%x) {axes = [0], kind = "add"} : (tensor<4096xf32>) -> f32
  return %0 : f32
}

// CHECK-LABEL: func.func @product_has_a_register_tile
// CHECK:         scf.for {{.*}} iter_args({{.*}}) -> (vector<{{.*}}, vector<
// CHECK-NOT:       store
// CHECK:           fma {{.*}} : vector<
// CHECK-NOT:       store
// CHECK:           scf.yield
// CHECK:         vector.store
func.func @product_has_a_register_tile(%a: tensor<96x100xf32>, %b: tensor<100x192xf32>) -> tensor<96x192xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<96x100xf32>, tensor<100x192xf32>) -> tensor<96x192xf32>
  return %0 : tensor<96x192xf32>
}

// CHECK-LABEL: func.func @product_with_two_uses_stays_rounded
// CHECK-NOT:     {{fma|contract}}
// CHECK:         return
func.func @product_with_two_uses_stays_rounded(%x: tensor<4096xf32>) -> (tensor<4096xf32>, f32) {
  %0 = "sw.mul"(%x, %x) : (tensor<4096xf32>, tensor<4096xf32>) -> tensor<4096xf32>
  %1 = "sw.reduce"(%0) {axes = [0], kind = "add"} : (tensor<4096xf32>) -> f32
  return %0, %1 : tensor<4096xf32>, f32
}

// Two lanes might hold one position.
// CHECK-LABEL: func.func @scatter_goes_element_by_element
// CHECK:         scf.for
// CHECK-NOT:       vector.scatter
// CHECK:           arith.addf {{.*}} : f32
// CHECK:           memref.store %{{.*}}, %arg0
func.func @scatter_goes_element_by_element(%a: memref<?xf32>, %x: tensor<1024xf32>, %at: tensor<1024xi64>) {
  "sw.scatter"(%a, %x, %at) {kind = "add"} : (memref<?xf32>, tensor<1024xf32>, tensor<1024xi64>) -> ()
  return
}
