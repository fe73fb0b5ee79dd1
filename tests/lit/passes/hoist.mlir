// RUN: stepwell-opt %s --sw-hoist | filecheck %s

// Passes after sw-bufferize take flat buffers (%X), which linalg ops see through views (%x).
!flat = memref<?xf32>
#map = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
#column_sums = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>],
  iterator_types = ["reduction", "parallel"]
}

// t = exp(x) is the same in every iteration. It moves before the loop, with the allocation and the view of t. The
// update of y, which reads its own output, stays.
// CHECK-LABEL: func.func @invariant_op(
// CHECK-NOT:     scf.
// CHECK:         %[[BUFFER:.*]] = memref.alloc
// CHECK-NEXT:    %[[T:.*]] = memref.reinterpret_cast %[[BUFFER]]
// CHECK-NEXT:    linalg.generic {{.*}} outs(%[[T]] :
// CHECK:           math.exp
// CHECK:         scf.for
// CHECK-NEXT:      linalg.generic {{.*}} ins(%[[T]] :
// CHECK:             arith.mulf
func.func @invariant_op(%X: !flat, %Y: !flat) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %count = arith.constant 10 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// If the loop may have no iterations, the hoisted op must not run either, so both go under a test of the bounds.
// CHECK-LABEL: func.func @loop_that_may_not_run(
// CHECK:         %[[RUNS:.*]] = arith.cmpi slt, %c0_i64, %arg2
// CHECK-NEXT:    scf.if %[[RUNS]] {
// CHECK-NEXT:      memref.alloc
// CHECK:             math.exp
// CHECK:           scf.for
// CHECK-NEXT:        linalg.generic
// CHECK:               arith.mulf
func.func @loop_that_may_not_run(%X: !flat, %Y: !flat, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// A reduction takes the `linalg.fill` that starts it along.
// CHECK-LABEL: func.func @reduction_moves_with_its_fill(
// CHECK-NOT:     scf.for
// CHECK:         linalg.fill
// CHECK-NEXT:    linalg.generic {{.*}} ["reduction", "parallel"]
// CHECK:         scf.for
// CHECK-NEXT:      linalg.generic {{.*}} ["parallel"]
func.func @reduction_moves_with_its_fill(%X: !flat, %Y: !flat) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %count = arith.constant 10 : i64
  %zero = arith.constant 0.0 : f32
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [30, 40], strides: [40, 1] : !flat to memref<30x40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.fill ins(%zero : f32) outs(%t : memref<40xf32>)
    linalg.generic #column_sums ins(%x : memref<30x40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.addf %out, %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// The last op changes x, so exp(x) differs between iterations.
// CHECK-LABEL: func.func @input_is_written_in_the_loop(
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           math.exp
func.func @input_is_written_in_the_loop(%X: !flat, %Y: !flat, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%y : memref<40xf32>) outs(%x : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.negf %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// X and Y may overlap, so the update of y may change x.
// CHECK-LABEL: func.func @input_may_alias_a_written_buffer(
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           math.exp
func.func @input_may_alias_a_written_buffer(%X: !flat {sw.overlaps = 0}, %Y: !flat {sw.overlaps = 0}, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// The body of the first op uses a scalar that depends on the induction variable.
// CHECK-LABEL: func.func @uses_the_induction_variable(
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           arith.sitofp
func.func @uses_the_induction_variable(%X: !flat, %Y: !flat, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    %scale = arith.sitofp %i : i64 to f32
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %in, %scale : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// The last op overwrites t, so each iteration has to compute exp(x) again.
// CHECK-LABEL: func.func @output_is_written_again(
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           math.exp
func.func @output_is_written_again(%X: !flat, %Y: !flat, %count: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%y : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.negf %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// A failed check ends the call. An op over whole arrays is safe even then, so it may move above the check.
// CHECK-LABEL: func.func @whole_array_moves_above_a_check(
// CHECK-NOT:     scf.for
// CHECK:         math.exp
// CHECK:         scf.for
// CHECK-NEXT:      scf.if %arg3 {
// CHECK-NEXT:        call @stepwell_fail
func.func @whole_array_moves_above_a_check(%X: !flat, %Y: !flat, %count: i64, %holds: i1) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    scf.if %holds {
      func.call @stepwell_fail(%i) : (i64) -> ()
    }
    linalg.generic #map ins(%x : memref<40xf32>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

// This op reads x[8:48]. The check may be what keeps that in bounds, so the op stays after it.
// CHECK-LABEL: func.func @slice_stays_below_a_check(
// CHECK-NOT:     linalg.generic
// CHECK:         scf.for
// CHECK:           call @stepwell_fail
// CHECK:           math.exp
func.func @slice_stays_below_a_check(%X: !flat, %Y: !flat, %count: i64, %holds: i1) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %size = arith.constant 40 : index
  %x = memref.reinterpret_cast %X to offset: [8], sizes: [40], strides: [1]
      : !flat to memref<40xf32, strided<[1], offset: 8>>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
  scf.for %i = %c0 to %count step %c1 : i64 {
    %T = memref.alloc(%size) : !flat
    %t = memref.reinterpret_cast %T to offset: [0], sizes: [40], strides: [1] : !flat to memref<40xf32>
    scf.if %holds {
      func.call @stepwell_fail(%i) : (i64) -> ()
    }
    linalg.generic #map ins(%x : memref<40xf32, strided<[1], offset: 8>>) outs(%t : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = math.exp %in : f32
      linalg.yield %0 : f32
    }
    linalg.generic #map ins(%t : memref<40xf32>) outs(%y : memref<40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.mulf %out, %in : f32
      linalg.yield %0 : f32
    }
  }
  return
}

func.func private @stepwell_fail(i64)
