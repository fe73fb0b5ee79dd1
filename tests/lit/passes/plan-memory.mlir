// RUN: stepwell-opt %s --sw-plan-memory --split-input-file --verify-diagnostics | filecheck %s

!buffer = memref<?xf32>
func.func private @use(!buffer)

// CHECK-LABEL: func.func @small_buffer_is_on_the_stack
// CHECK-NEXT:    memref.alloca() {{.*}} : memref<4xf32>
// CHECK:         scf.for
// CHECK-NOT:       {{memref.alloc|stepwell_scratch}}
// CHECK:         return
func.func @small_buffer_is_on_the_stack(%n: index) {
  %four = arith.constant 4 : index
  scf.for %i = %four to %n step %four {
    %a = memref.alloc(%four) : !buffer
    func.call @use(%a) : (!buffer) -> ()
  }
  return
}

// CHECK-LABEL: func.func @slot_is_reused_after_the_last_use
// CHECK:         call @stepwell_scratch(%c0,
// CHECK:         call @stepwell_scratch(%c1,
// CHECK:         call @stepwell_scratch(%c0_
func.func @slot_is_reused_after_the_last_use(%n: index) {
  %a = memref.alloc(%n) : !buffer
  %b = memref.alloc(%n) : !buffer
  call @use(%a) : (!buffer) -> ()
  %c = memref.alloc(%n) : !buffer
  call @use(%b) : (!buffer) -> ()
  call @use(%c) : (!buffer) -> ()
  return
}

// The next iteration reads %a again.
// CHECK-LABEL: func.func @buffer_lives_to_the_end_of_a_loop_that_uses_it
// CHECK:         call @stepwell_scratch(%c0,
// CHECK:         scf.for
// CHECK:           call @stepwell_scratch(%c1,
func.func @buffer_lives_to_the_end_of_a_loop_that_uses_it(%n: index) {
  %a = memref.alloc(%n) : !buffer
  scf.for %i = %n to %n step %n {
    func.call @use(%a) : (!buffer) -> ()
    %b = memref.alloc(%n) : !buffer
    func.call @use(%b) : (!buffer) -> ()
  }
  return
}

// CHECK-LABEL: func.func @carried_buffer_takes_the_slot_that_its_predecessor_leaves
// CHECK-NOT:     memref.alloca
// CHECK:         scf.for {{.*}} iter_args(%[[PREVIOUS:arg[0-9]+]] =
// CHECK:           memref.extract_aligned_pointer_as_index %[[PREVIOUS]]
// CHECK:           %[[SLOT:.*]] = arith.select
// CHECK:           call @stepwell_scratch(%[[SLOT]],
func.func @carried_buffer_takes_the_slot_that_its_predecessor_leaves(%first: !buffer, %n: index) {
  %four = arith.constant 4 : index
  %last = scf.for %i = %four to %n step %four iter_args(%previous = %first) -> !buffer {
    %next = memref.alloc(%four) : !buffer
    func.call @use(%previous) : (!buffer) -> ()
    scf.yield %next : !buffer
  }
  return
}

// -----

func.func @shaped_buffer() {
  // expected-error @+1 {{must make a flat buffer}}
  %a = memref.alloc() : memref<4x4xf32>
  return
}

// -----

func.func @buffer_of_indices(%n: index) {
  // expected-error @+1 {{must make a flat buffer of integers or floats}}
  %a = memref.alloc(%n) : memref<?xindex>
  return
}
