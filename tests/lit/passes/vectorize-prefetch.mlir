// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-tile=cpu=x86-64-v4 --sw-parallelize \
// RUN:   --sw-vectorize=cpu=x86-64-v4 | filecheck %s

!rows = tensor<4096x1024xf32>
!peaks = tensor<4096xf32>

// The first nest of a tile waits for memory. So the second, which is busy with `exp`, prefetches the next tile's rows:
// four cache lines for each step of four registers.
// CHECK-LABEL: func.func private @stepwell_kernel
// CHECK:         arith.cmpf uno
// CHECK:         memref.prefetch %[[X:arg[0-9]+]][
// CHECK-COUNT-3: memref.prefetch %[[X]][
// CHECK:         vector.load %[[X]][
// CHECK:         math.exp
func.func @shifted_exp(%x: !rows) -> !rows {
  %0 = "sw.reduce"(%x) {axes = [1], kind = "max"} : (!rows) -> !peaks
  %1 = "sw.broadcast"(%0) {axes = [0]} : (!peaks) -> !rows
  %2 = "sw.sub"(%x, %1) : (!rows, !rows) -> !rows
  %3 = "sw.exp"(%2) : (!rows) -> !rows
  return %3 : !rows
}
