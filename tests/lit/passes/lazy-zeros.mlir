// RUN: stepwell-opt %s --sw-lazy-zeros | filecheck %s

!flat = memref<?xf64>
!view = memref<8000000xf64>
#fill = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// The fill runs only if the pages could not be discarded. The one store gets a small page.
// CHECK-LABEL: func.func @sparse(
// CHECK:         %[[ZEROED:.*]] = scf.if
// CHECK:           call @stepwell_discard_pages
// CHECK:           call @stepwell_advise_pages
// CHECK:         scf.if %[[ZEROED]] {
// CHECK-NEXT:    } else {
// CHECK-NEXT:      linalg.generic
// CHECK:         memref.store
// CHECK:           call @stepwell_advise_pages
func.func @sparse(%at: index, %value: f64) -> !flat {
  %zero = arith.constant 0.0 : f64
  %size = arith.constant 8000000 : index
  %Z = memref.alloc(%size) : !flat
  %z = memref.reinterpret_cast %Z to offset: [0], sizes: [8000000], strides: [1] : !flat to !view
  linalg.generic #fill outs(%z : !view) {
  ^bb0(%out: f64):
    linalg.yield %zero : f64
  }
  memref.store %value, %Z[%at] : !flat
  return %Z : !flat
}

// CHECK-LABEL: func.func @overwritten(
// CHECK-NOT:     call
// CHECK:         return
func.func @overwritten(%value: f64) -> !flat {
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1 : index
  %size = arith.constant 8000000 : index
  %Z = memref.alloc(%size) : !flat
  %z = memref.reinterpret_cast %Z to offset: [0], sizes: [8000000], strides: [1] : !flat to !view
  linalg.generic #fill outs(%z : !view) {
  ^bb0(%out: f64):
    linalg.yield %zero : f64
  }
  scf.for %i = %one to %size step %one {
    memref.store %value, %Z[%i] : !flat
  }
  return %Z : !flat
}

// Nothing is known about the memory of an argument that is not `sw.fresh`.
// CHECK-LABEL: func.func @argument(
// CHECK-NOT:     call
// CHECK:         return
func.func @argument(%Z: !flat) {
  %zero = arith.constant 0.0 : f64
  %z = memref.reinterpret_cast %Z to offset: [0], sizes: [8000000], strides: [1] : !flat to !view
  linalg.generic #fill outs(%z : !view) {
  ^bb0(%out: f64):
    linalg.yield %zero : f64
  }
  return
}
