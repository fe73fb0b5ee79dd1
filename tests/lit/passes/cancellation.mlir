// RUN: stepwell-opt %s --sw-cancellation | filecheck %s

// CHECK-LABEL: func.func @cut_into_strips
// CHECK:       scf.while
// CHECK:         arith.minui
// CHECK:         scf.for
// CHECK-NEXT:      arith.mulf
// CHECK-NEXT:      scf.yield
// CHECK:         call @stepwell_poll_context()
func.func @cut_into_strips(%n: i64, %x: f64) -> f64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %power = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> f64 : i64 {
    %next = arith.mulf %y, %x : f64
    scf.yield %next : f64
  }
  return %power : f64
}

// These need no poll: a loop with few iterations, one that walks along an array, and a kernel's loop over `index`.
// CHECK-LABEL: func.func @left_alone
// CHECK-NOT:   llvm.
// CHECK-NOT:   call
// CHECK:       return
func.func @left_alone(%n: i64, %count: index, %array: memref<?xi64>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %few = arith.constant 100 : i64
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  scf.for %i = %zero to %few step %one : i64 {
    memref.store %i, %array[%first] : memref<?xi64>
  }
  scf.for %i = %zero to %n step %one : i64 {
    %place = arith.index_cast %i : i64 to index
    memref.store %i, %array[%place] : memref<?xi64>
  }
  scf.for %i = %first to %count step %step {
    memref.store %n, %array[%first] : memref<?xi64>
  }
  return
}

func.func private @stepwell_fail(i64, i64, i64, i64, i64)

// A side exit runs at most once, so the loop that fills its buffer does not make the user's loop a long one.
// CHECK-LABEL: func.func @with_a_side_exit
// CHECK-NOT:   @stepwell_poll_context
// CHECK:       return
func.func @with_a_side_exit(%n: i64, %count: index, %array: memref<?xi64>, %state: memref<?xi64>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %false = arith.constant false
  scf.for %i = %zero to %n step %one : i64 {
    %place = arith.index_cast %i : i64 to index
    %value = memref.load %array[%place] : memref<?xi64>
    %failed = arith.cmpi slt, %value, %zero : i64
    scf.if %failed {
      scf.for %k = %first to %count step %step {
        memref.store %i, %state[%k] : memref<?xi64>
      }
      scf.if %false {
      } else {
        func.call @stepwell_fail(%zero, %zero, %zero, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
      }
    }
  }
  return
}
