// RUN: stepwell-opt %s --split-input-file --sw-spread-loops=cpu=x86-64-v4 | filecheck %s

func.func private @stepwell_fail(i64, i64, i64, i64, i64)

// A check that follows from the loop's bounds is tested once, up front. The original loop runs if that test fails.
// CHECK-LABEL: func.func @checked_once
// CHECK:       scf.if
// CHECK:         scf.forall
// CHECK:       scf.for
// CHECK:         call @stepwell_fail
// CHECK-LABEL: func.func private @stepwell_turns
// CHECK-NOT:   @stepwell_exit
// CHECK:       vector.maskedload
// CHECK-NOT:   @stepwell_exit
// CHECK:       vector.maskedstore
func.func @checked_once(%x: memref<?xf64>, %y: memref<?xf64>, %n: i64, %length: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  scf.for %i = %zero to %n step %one : i64 {
    %is_inside = arith.cmpi ult, %i, %length : i64
    scf.if %is_inside {
    } else {
      func.call @stepwell_fail(%zero, %i, %length, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
    }
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %root = math.sqrt %value : f64
    memref.store %root, %y[%at] : memref<?xf64>
  }
  return
}

// -----

func.func private @stepwell_fail(i64, i64, i64, i64, i64)

// A check that depends on the data stays in the loop. A store that the caller can see first logs the old value. If the
// check fails, the log is undone, and the original loop begins where the fast version has got to.
// CHECK-LABEL: func.func @may_fail
// CHECK-NOT:   linalg.generic
// CHECK:       scf.while
// CHECK:         call @stepwell_turns
// CHECK:         call @stepwell_undo
// CHECK:       stepwell.uninterrupted
// CHECK:       %[[FIRST:.*]] = arith.select
// CHECK-NEXT:  scf.for %{{.*}} = %[[FIRST]] to
// CHECK:         call @stepwell_fail
// CHECK-LABEL: func.func private @stepwell_turns
// CHECK:       arith.cmpf oge
// CHECK:       call @stepwell_exit
// CHECK:       math.sqrt
// CHECK:       %[[OLD:.*]] = vector.maskedload
// CHECK:       llvm.store %[[OLD]]
// CHECK:       vector.maskedstore
func.func @may_fail(%x: memref<?xf64>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = arith.constant 1000 : i64
  %least = arith.constant 0.0 : f64
  scf.for %i = %zero to %n step %one : i64 {
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %has_root = arith.cmpf oge, %value, %least : f64
    scf.if %has_root {
    } else {
      func.call @stepwell_fail(%zero, %zero, %zero, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
    }
    %root = math.sqrt %value : f64
    memref.store %root, %x[%at] : memref<?xf64>
  }
  return
}

// -----

// Each iteration reads what the previous one wrote, or may do so because the arguments can overlap.
// CHECK-LABEL: func.func @dependent
// CHECK-NOT:   stepwell_turns
// CHECK:       return
func.func @dependent(%x: memref<?xf64> {sw.overlaps = 0}, %y: memref<?xf64> {sw.overlaps = 0}, %n: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  scf.for %i = %zero to %n step %one : i64 {
    %next = arith.addi %i, %one : i64
    %from = arith.index_cast %i : i64 to index
    %to = arith.index_cast %next : i64 to index
    %value = memref.load %x[%from] : memref<?xf64>
    %root = math.sqrt %value : f64
    memref.store %root, %x[%to] : memref<?xf64>
  }
  scf.for %i = %zero to %n step %one : i64 {
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %root = math.sqrt %value : f64
    memref.store %root, %y[%at] : memref<?xf64>
  }
  return
}

// -----

// A sum of floats keeps its order: the terms are vectors, but there are no threads, and the additions are scalar.
// CHECK-LABEL: func.func @in_order
// CHECK-NOT:   scf.for
// CHECK:       call @stepwell_turns
// CHECK-LABEL: func.func private @stepwell_turns
// CHECK:       math.exp {{.*}} : vector<
// CHECK:       scf.for
// CHECK:         arith.addf {{.*}} : f64
func.func @in_order(%x: memref<?xf64>, %start: f64) -> f64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = arith.constant 100000 : i64
  %total = scf.for %i = %zero to %n step %one iter_args(%sum = %start) -> f64 : i64 {
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %term = math.exp %value : f64
    %next = arith.addf %sum, %term : f64
    scf.yield %next : f64
  }
  return %total : f64
}

// -----

// An inner `while` runs until its last lane is done, and polls for cancellation meanwhile.
// CHECK-LABEL: func.func @halvings
// CHECK:       scf.forall
// CHECK-LABEL: func.func private @stepwell_turns
// CHECK:       vector.maskedload
// CHECK:       scf.while {{.*}}xi1>
// CHECK:         call @stepwell_attend
// CHECK:         arith.mulf {{.*}} : vector<
// CHECK:         llvm.bitcast {{.*}}xi1> to i
// CHECK:         scf.condition
// CHECK:       vector.maskedstore
func.func @halvings(%x: memref<?xf64>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = arith.constant 100000 : i64
  %half = arith.constant 0.5 : f64
  scf.for %i = %zero to %n step %one : i64 {
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %small = scf.while (%now = %value) : (f64) -> f64 {
      %less = arith.mulf %now, %half : f64
      %is_large = arith.cmpf ogt, %less, %half : f64
      scf.condition(%is_large) %less : f64
    } do {
    ^bb0(%now: f64):
      scf.yield %now : f64
    }
    memref.store %small, %x[%at] : memref<?xf64>
  }
  return
}

// -----

func.func private @visit(i64) attributes {sw.callback = 0}

// A loop that calls back into Python is left alone, and so is one with only a few iterations.
// CHECK-LABEL: func.func @left_alone
// CHECK-NOT:   stepwell_turns
// CHECK:       return
func.func @left_alone(%x: memref<?xi64>, %n: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %few = arith.constant 6 : i64
  scf.for %i = %zero to %n step %one : i64 {
    func.call @visit(%i) : (i64) -> ()
  }
  scf.for %i = %zero to %few step %one : i64 {
    %at = arith.index_cast %i : i64 to index
    memref.store %i, %x[%at] : memref<?xi64>
  }
  return
}

// -----

func.func private @stepwell_fail(i64, i64, i64, i64, i64)
func.func private @exit.0(i64, i64, memref<?xf64>, memref<?xf64>) attributes {sw.callback = 0}

// A side exit is a check. That it uses the count does not keep that from being a reduction. It reads the
// fresh buffer, whose stores are therefore logged.
// CHECK-LABEL: func.func @side_exit
// CHECK:       scf.forall
// CHECK:       call @stepwell_undo
// CHECK:       call @exit.0
// CHECK-LABEL: func.func private @stepwell_turns
// CHECK-NOT:   @exit.0
// CHECK:       arith.cmpf olt, {{.*}} : vector<
// CHECK-NOT:   @exit.0
func.func @side_exit(%x: memref<?xf64>, %y: memref<?xf64> {sw.fresh}) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = arith.constant 100000 : i64
  %few = arith.constant 3 : index
  %least = arith.constant 0.0 : f64
  %false = arith.constant false
  %total = scf.for %i = %zero to %n step %one iter_args(%count = %zero) -> i64 : i64 {
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %failed = arith.cmpf olt, %value, %least : f64
    scf.if %failed {
      %state = memref.alloc(%few) : memref<?xf64>
      %view = memref.reinterpret_cast %state to offset: [0], sizes: [3], strides: [1] : memref<?xf64> to memref<3xf64>
      linalg.generic {indexing_maps = [affine_map<(k) -> (k)>], iterator_types = ["parallel"]} outs(%view : memref<3xf64>) {
      ^bb0(%old: f64):
        linalg.yield %value : f64
      }
      func.call @exit.0(%i, %count, %y, %state) : (i64, i64, memref<?xf64>, memref<?xf64>) -> ()
      scf.if %false {
      } else {
        func.call @stepwell_fail(%zero, %zero, %zero, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
      }
    }
    %root = math.sqrt %value : f64
    memref.store %root, %y[%at] : memref<?xf64>
    %whole = arith.fptosi %root : f64 to i64
    %next = arith.addi %count, %whole : i64
    scf.yield %next : i64
  }
  return %total : i64
}
