// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-update-in-place | filecheck %s
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-update-in-place --sw-tile=cpu=x86-64-v3 \
// RUN:   | filecheck %s --check-prefix=TILED

// The loop must not overwrite the argument, so that is copied first. sw-tile can then run many iterations on one tile
// before it moves to the next.
// CHECK-LABEL: func.func @squaring
// CHECK:         memref.alloc
// CHECK:         linalg.generic
// CHECK:         scf.for
// CHECK-NOT:       memref.alloc
// CHECK:         return
// TILED-LABEL: func.func @squaring
// TILED:         scf.while
// TILED:           scf.forall
// TILED:             scf.for {{.*}} : i64
// TILED:               arith.mulf
func.func @squaring(%x: memref<?xf32>) -> memref<?xf32> {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %count = arith.constant 100 : i64
  %last = scf.for %i = %c0 to %count step %c1 iter_args(%old = %x) -> memref<?xf32> : i64 {
    %0 = "sw.read"(%old) {offset = 0, strides = [1]} : (memref<?xf32>) -> tensor<90000xf32>
    %1 = "sw.mul"(%0, %0) : (tensor<90000xf32>, tensor<90000xf32>) -> tensor<90000xf32>
    %new = "sw.alloc"() {size = 90000} : () -> memref<?xf32>
    "sw.write"(%new, %1) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<90000xf32>) -> ()
    scf.yield %new : memref<?xf32>
  }
  return %last : memref<?xf32>
}

// CHECK-LABEL: func.func @reversing
// CHECK:         scf.for
// CHECK:           memref.alloc
func.func @reversing(%x: memref<?xf32>) -> memref<?xf32> {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %count = arith.constant 100 : i64
  %last = scf.for %i = %c0 to %count step %c1 iter_args(%old = %x) -> memref<?xf32> : i64 {
    %0 = "sw.read"(%old) {offset = 89999, strides = [-1]} : (memref<?xf32>) -> tensor<90000xf32>
    %new = "sw.alloc"() {size = 90000} : () -> memref<?xf32>
    "sw.write"(%new, %0) {offset = 0, strides = [1]} : (memref<?xf32>, tensor<90000xf32>) -> ()
    scf.yield %new : memref<?xf32>
  }
  return %last : memref<?xf32>
}
