// RUN: stepwell-opt %s --sw-parallelize --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @equal_bodies_share_a_kernel
// CHECK:         call @[[FILL:stepwell_launch[0-9]+]](%c8, %arg2, %arg0)
// CHECK:         call @[[FILL]](%arg3, %arg2, %arg1)
// CHECK-NOT:     @[[FILL]](
// CHECK:         call @stepwell_launch
// CHECK:       func.func private @[[FILL]](index, f32, memref<?xf32>) attributes {stepwell.kernel = @[[KERNEL:[a-z_0-9]+]]
// CHECK-NEXT:  func.func private @[[KERNEL]](%arg0: f32, %arg1: memref<?xf32>, %[[TASK:.*]]: index, %arg3: index)
// CHECK-NEXT:    memref.store %arg0, %arg1[%[[TASK]]]
// CHECK:       func.func private @stepwell_kernel
// CHECK-NEXT:    arith.negf
func.func @equal_bodies_share_a_kernel(%a: memref<?xf32>, %b: memref<?xf32>, %x: f32, %n: index) {
  scf.forall (%i) in (8) {
    memref.store %x, %a[%i] : memref<?xf32>
  }
  scf.forall (%i) in (%n) {
    memref.store %x, %b[%i] : memref<?xf32>
  }
  scf.forall (%i) in (%n) {
    %0 = arith.negf %x : f32
    memref.store %0, %b[%i] : memref<?xf32>
  }
  return
}

// -----

// CHECK-LABEL: func.func @each_worker_has_its_own_scratch
// CHECK:         %[[WORKERS:.*]] = call @stepwell_workers()
// CHECK-NEXT:    %[[BYTES:.*]] = arith.muli %{{.*}}, %[[WORKERS]]
// CHECK-NEXT:    memref.alloc(%[[BYTES]])
// CHECK:       func.func private @stepwell_kernel{{.*}}, %[[WORKER:arg[0-9]+]]: index) {
// CHECK-NOT:     memref.alloc
// CHECK:         %[[START:.*]] = arith.muli %[[WORKER]],
// CHECK-NEXT:    memref.view %{{.*}}[%[[START]]]
func.func @each_worker_has_its_own_scratch(%x: f32, %n: index) {
  scf.forall (%i) in (8) {
    %scratch = memref.alloc(%n) : memref<?xf32>
    memref.store %x, %scratch[%i] : memref<?xf32>
  }
  return
}

// -----

func.func @two_indices() {
  // expected-error @+1 {{must count one index up from 0, and have no results}}
  scf.forall (%i, %j) in (8, 8) {}
  return
}

// -----

func.func @scratch_that_depends_on_the_task() {
  // expected-error @+1 {{must allocate the same sizes for every task}}
  scf.forall (%i) in (8) {
    %scratch = memref.alloc(%i) : memref<?xf32>
  }
  return
}

// -----

func.func @shaped_scratch() {
  scf.forall (%i) in (8) {
    // expected-error @+1 {{must make a flat buffer}}
    %scratch = memref.alloc() : memref<4x4xf32>
  }
  return
}

// -----

func.func @nested() {
  scf.forall (%i) in (8) {
    // expected-error @+1 {{must not be inside another}}
    scf.forall (%j) in (8) {}
  }
  return
}
