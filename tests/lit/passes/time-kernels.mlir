// RUN: stepwell-opt %s --sw-time-kernels=table=4096 | filecheck %s

// A loop that contains a kernel is not timed itself. A loop that contains none is timed as one kernel.
// CHECK-LABEL: @loops
// CHECK-NOT: readcyclecounter
// CHECK: scf.for
// CHECK-NEXT: %[[BEGAN:.*]] = llvm.call_intrinsic "llvm.readcyclecounter"
// CHECK-NEXT: scf.forall
// CHECK: arith.constant 4096
// CHECK: %[[ENDED:.*]] = llvm.call_intrinsic "llvm.readcyclecounter"
// CHECK-NEXT: arith.subi %[[ENDED]], %[[BEGAN]]
// CHECK: llvm.getelementptr %{{.*}}[1]
// CHECK: llvm.readcyclecounter
// CHECK-NEXT: scf.for
// CHECK: llvm.getelementptr %{{.*}}[3]
func.func @loops(%x: memref<?xf32>, %value: f32, %start: index, %stop: index, %step: index) {
  scf.for %iteration = %start to %stop step %step {
    scf.forall (%i) in (%stop) {
      memref.store %value, %x[%i] : memref<?xf32>
    }
  }
  scf.for %i = %start to %stop step %step {
    memref.store %value, %x[%i] : memref<?xf32>
  }
  return
}
