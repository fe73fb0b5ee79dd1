// RUN: stepwell-opt %s --sw-tile=cpu=x86-64-v3 | filecheck %s

// Passes after sw-bufferize take flat buffers (%X), which linalg ops see through views (%x).
!flat = memref<?xf32>
#map = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
#sum = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (0)>], iterator_types = ["reduction"]}
#in_order = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["reduction"]}
#matmul = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#map2d = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
  iterator_types = ["parallel", "parallel"]
}

// An op with too little work to share among threads is left alone.
// CHECK-LABEL: func.func @small_op_is_not_tiled(
// CHECK-NOT:     scf.forall
// CHECK:         linalg.generic {{.*}} memref<100xf32>
// CHECK-NOT:     scf.forall
func.func @small_op_is_not_tiled(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [100], strides: [1] : !flat to memref<100xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [100], strides: [1] : !flat to memref<100xf32>
  linalg.generic #map ins(%x : memref<100xf32>) outs(%y : memref<100xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// A large op becomes an `scf.forall` over tiles. If a suitable tile size divides the extent, all sizes stay static.
// CHECK-LABEL: func.func @equal_tiles(
// CHECK-NEXT:    scf.forall (%[[TILE:.*]]) in (16) {
// CHECK-NEXT:      %[[SIZE:.*]] = arith.constant 65536
// CHECK-NEXT:      %[[START:.*]] = arith.muli %[[TILE]], %[[SIZE]]
// CHECK-NEXT:      %[[X:.*]] = memref.reinterpret_cast %arg0 to offset: [%[[START]]], sizes: [65536]
// CHECK-NEXT:      %[[Y:.*]] = memref.reinterpret_cast %arg1 to offset: [%[[START]]], sizes: [65536]
// CHECK-NEXT:      linalg.generic {{.*}} ins(%[[X]] : {{.*}}) outs(%[[Y]] :
// CHECK:             arith.negf
// CHECK:         } {stepwell.least_shared = 3 : i64}
// CHECK-NEXT:    return
func.func @equal_tiles(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  linalg.generic #map ins(%x : memref<1048576xf32>) outs(%y : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// The extent is prime, so each tile computes its own length, and the last one is shorter.
// CHECK-LABEL: func.func @shorter_last_tile(
// CHECK-NEXT:    scf.forall (%{{.*}}) in (20) {
// CHECK:           %[[MIN:.*]] = arith.minsi %c50048_i64,
// CHECK:           %[[LENGTH:.*]] = arith.index_cast %[[MIN]]
// CHECK-NEXT:      memref.reinterpret_cast %arg0 {{.*}} sizes: [%[[LENGTH]]]
// CHECK-NEXT:      memref.reinterpret_cast %arg1 {{.*}} sizes: [%[[LENGTH]]]
// CHECK-NEXT:      linalg.generic
func.func @shorter_last_tile(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1000003], strides: [1] : !flat to memref<1000003xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1000003], strides: [1] : !flat to memref<1000003xf32>
  linalg.generic #map ins(%x : memref<1000003xf32>) outs(%y : memref<1000003xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// With a dynamic extent, the number of tiles is computed at run time, rounding up.
// CHECK-LABEL: func.func @dynamic_size(
// CHECK-NEXT:    %[[ALMOST:.*]] = arith.constant 50047
// CHECK-NEXT:    %[[PADDED:.*]] = arith.addi %arg2, %[[ALMOST]]
// CHECK-NEXT:    %[[SIZE:.*]] = arith.constant 50048
// CHECK-NEXT:    %[[TILES:.*]] = arith.divui %[[PADDED]], %[[SIZE]]
// CHECK-NEXT:    scf.forall (%{{.*}}) in (%[[TILES]]) {
// CHECK:           arith.minsi
// CHECK:           linalg.generic
func.func @dynamic_size(%X: !flat, %Y: !flat, %n: index) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [%n], strides: [1] : !flat to memref<?xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [%n], strides: [1] : !flat to memref<?xf32>
  linalg.generic #map ins(%x : memref<?xf32>) outs(%y : memref<?xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// A producer and its consumer share one loop. The temporary between them shrinks to one tile, which fits the L1 cache.
// CHECK-LABEL: func.func @temporary_shrinks_to_a_tile(
// CHECK-NEXT:    scf.forall (%{{.*}}) in (256) {
// CHECK-NEXT:      %[[SIZE:.*]] = arith.constant 4096
// CHECK-NEXT:      memref.alloc(%[[SIZE]])
// CHECK:             math.exp
// CHECK-NOT:       scf.forall
// CHECK:             arith.negf
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @temporary_shrinks_to_a_tile(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %size = arith.constant 1048576 : index
  %T = memref.alloc(%size) : !flat
  %t = memref.reinterpret_cast %T to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  linalg.generic #map ins(%x : memref<1048576xf32>) outs(%t : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = math.exp %in : f32
    linalg.yield %0 : f32
  }
  linalg.generic #map ins(%t : memref<1048576xf32>) outs(%y : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// The second op reads y[i + 1], which the next tile may write. So it gets its own loop, after the first has finished.
// CHECK-LABEL: func.func @shifted_read_is_not_fused(
// CHECK-NEXT:    scf.forall
// CHECK:             math.exp
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    scf.forall
// CHECK:             arith.negf
func.func @shifted_read_is_not_fused(%X: !flat, %Y: !flat, %Z: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %next = memref.reinterpret_cast %Y to offset: [1], sizes: [1048576], strides: [1]
      : !flat to memref<1048576xf32, strided<[1], offset: 1>>
  %z = memref.reinterpret_cast %Z to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  linalg.generic #map ins(%x : memref<1048576xf32>) outs(%y : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = math.exp %in : f32
    linalg.yield %0 : f32
  }
  linalg.generic #map ins(%next : memref<1048576xf32, strided<[1], offset: 1>>) outs(%z : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// Z may overlap X, so a tile of the second op could overwrite input that the first op has yet to read.
// CHECK-LABEL: func.func @overlapping_arguments_are_not_fused(
// CHECK-NEXT:    scf.forall
// CHECK:             math.exp
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    scf.forall
// CHECK:             arith.negf
func.func @overlapping_arguments_are_not_fused(%X: !flat {sw.overlaps = 0}, %Y: !flat, %Z: !flat {sw.overlaps = 0}) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %z = memref.reinterpret_cast %Z to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  linalg.generic #map ins(%x : memref<1048576xf32>) outs(%y : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = math.exp %in : f32
    linalg.yield %0 : f32
  }
  linalg.generic #map ins(%y : memref<1048576xf32>) outs(%z : memref<1048576xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// Each tile sums into its own element of a new buffer. A second reduction, after the loop, adds those up.
// CHECK-LABEL: func.func @reduction_has_partial_results(
// CHECK-NEXT:    %[[TILES:.*]] = arith.constant 16
// CHECK-NEXT:    %[[PARTIALS:.*]] = memref.alloc(%[[TILES]])
// CHECK-NEXT:    %[[ALL:.*]] = memref.reinterpret_cast %[[PARTIALS]] to offset: [0], sizes: [16]
// CHECK-NEXT:    scf.forall (%[[TILE:.*]]) in (16) {
// CHECK:           %[[OWN:.*]] = memref.reinterpret_cast %[[PARTIALS]] to offset: [%[[TILE]]], sizes: []
// CHECK:           linalg.fill {{.*}} outs(%[[OWN]] :
// CHECK-NEXT:      linalg.generic {{.*}} ["reduction"]} {{.*}} outs(%[[OWN]] :
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    %[[TOTAL:.*]] = memref.reinterpret_cast %arg1
// CHECK:         linalg.fill {{.*}} outs(%[[TOTAL]] :
// CHECK-NEXT:    linalg.generic {{.*}} ["reduction"]} ins(%[[ALL]] : {{.*}}) outs(%[[TOTAL]] :
func.func @reduction_has_partial_results(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1], strides: [1] : !flat to memref<1xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%y : memref<1xf32>)
  linalg.generic #sum ins(%x : memref<1048576xf32>) outs(%y : memref<1xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.addf %out, %in : f32
    linalg.yield %0 : f32
  }
  return
}

// A matmul is tiled by rows: each tile takes 96 rows of A and all of B. The elementwise op after it joins the tile.
// CHECK-LABEL: func.func @matmul_and_epilogue(
// CHECK-NEXT:    scf.forall (%{{.*}}) in (8) {
// CHECK:           %[[TEMPORARY:.*]] = memref.alloc
// CHECK:           memref.reinterpret_cast %arg0 {{.*}} sizes: [96, 256]
// CHECK-NEXT:      memref.reinterpret_cast %arg1 to offset: [0], sizes: [64, 256]
// CHECK-NEXT:      memref.reinterpret_cast %[[TEMPORARY]] to offset: [0], sizes: [96, 64]
// CHECK:             math.fma
// CHECK-NOT:       scf.forall
// CHECK:             math.tanh
// CHECK:         } {stepwell.least_shared
// CHECK-NEXT:    return
func.func @matmul_and_epilogue(%A: !flat, %B: !flat, %Y: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [768, 256], strides: [256, 1] : !flat to memref<768x256xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [256, 64], strides: [64, 1] : !flat to memref<256x64xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [768, 64], strides: [64, 1] : !flat to memref<768x64xf32>
  %size = arith.constant 49152 : index
  %T = memref.alloc(%size) : !flat
  %t = memref.reinterpret_cast %T to offset: [0], sizes: [768, 64], strides: [64, 1] : !flat to memref<768x64xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%t : memref<768x64xf32>)
  linalg.generic #matmul ins(%a, %b : memref<768x256xf32>, memref<256x64xf32>) outs(%t : memref<768x64xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  linalg.generic #map2d ins(%t : memref<768x64xf32>) outs(%y : memref<768x64xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = math.tanh %in : f32
    linalg.yield %0 : f32
  }
  return
}

// Two iterations may update the same element, so an ordered scatter is left alone, however large it is.
// CHECK-LABEL: func.func @scatter_is_not_tiled(
// CHECK-NOT:     scf.forall
// CHECK:         linalg.generic {{.*}} {stepwell.ordered}
// CHECK-NOT:     scf.forall
// CHECK:         return
func.func @scatter_is_not_tiled(%X: !flat, %Y: !flat, %At: memref<?xi64>) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1048576], strides: [1] : !flat to memref<1048576xf32>
  %at = memref.reinterpret_cast %At to offset: [0], sizes: [1048576], strides: [1]
      : memref<?xi64> to memref<1048576xi64>
  linalg.generic #in_order ins(%x, %at : memref<1048576xf32>, memref<1048576xi64>) attrs = {stepwell.ordered} {
  ^bb0(%in: f32, %position: i64):
    %i = arith.index_cast %position : i64 to index
    %old = memref.load %Y[%i] : !flat
    %new = arith.addf %old, %in : f32
    memref.store %new, %Y[%i] : !flat
    linalg.yield
  }
  return
}
