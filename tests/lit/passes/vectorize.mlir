// RUN: stepwell-opt %s --sw-vectorize=cpu=x86-64-v3 | filecheck %s
// RUN: stepwell-opt %s --sw-vectorize=cpu=x86-64-v4 | filecheck %s --check-prefix=AVX512
// RUN: stepwell-opt %s --sw-vectorize=cpu=x86-64-v2 | filecheck %s --check-prefix=SSE

// Passes after sw-bufferize take flat buffers (%X), which linalg ops see through views (%x).
!flat = memref<?xf32>
#map = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
#map2d = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
  iterator_types = ["parallel", "parallel"]
}
#sum = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (0)>], iterator_types = ["reduction"]}
#in_order = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["reduction"]}
#matmul = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#column_sums = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>],
  iterator_types = ["reduction", "parallel"]
}

// The loop handles four registers of 8 lanes at a time, as one vector. Views give way to the flat buffers.
// CHECK-LABEL: func.func @whole_vectors(
// CHECK:         scf.for %[[I:.*]] = %c0 to %c32 step %c1 {
// CHECK-NEXT:      %[[AT:.*]] = arith.muli %[[I]], %c32
// CHECK-NEXT:      %[[X:.*]] = vector.load %arg0[%[[AT]]] : memref<?xf32>, vector<32xf32>
// CHECK-NEXT:      %[[Y:.*]] = arith.negf %[[X]] : vector<32xf32>
// CHECK-NEXT:      vector.store %[[Y]], %arg1[%[[AT]]]
// CHECK-NEXT:    }
// CHECK-NEXT:    return
//
// With AVX-512, a register has 16 lanes.
// AVX512-LABEL: func.func @whole_vectors(
// AVX512:         scf.for %{{.*}} = %c0 to %c16 step %c1 {
// AVX512:           arith.negf %{{.*}} : vector<64xf32>
func.func @whole_vectors(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [1024], strides: [1] : !flat to memref<1024xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1024], strides: [1] : !flat to memref<1024xf32>
  linalg.generic #map ins(%x : memref<1024xf32>) outs(%y : memref<1024xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// 75 = 2 * 32 + 8 + 3. A remainder of known length gets narrower vectors, and needs no mask.
// CHECK-LABEL: func.func @static_remainder(
// CHECK:         scf.for %{{.*}} = %c0 to %c2 step %c1 {
// CHECK:           arith.negf %{{.*}} : vector<32xf32>
// CHECK:         vector.load %arg0[%c64] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT:    arith.negf
// CHECK-NEXT:    vector.store
// CHECK:         vector.load %arg0[%c72] : memref<?xf32>, vector<3xf32>
// CHECK-NEXT:    arith.negf
// CHECK-NEXT:    vector.store
// CHECK-NEXT:    return
func.func @static_remainder(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [75], strides: [1] : !flat to memref<75xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [75], strides: [1] : !flat to memref<75xf32>
  linalg.generic #map ins(%x : memref<75xf32>) outs(%y : memref<75xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// With a dynamic extent, a second loop handles the remainder one register at a time, under a mask.
// CHECK-LABEL: func.func @dynamic_size(
// CHECK:         scf.for
// CHECK:           vector.store {{.*}} vector<32xf32>
// CHECK:         scf.for
// CHECK:           %[[MASK:.*]] = arith.cmpi slt, {{.*}} : vector<8xi32>
// CHECK:           %[[X:.*]] = vector.maskedload %arg0[%{{.*}}], %[[MASK]],
// CHECK-NEXT:      %[[Y:.*]] = arith.negf %[[X]] : vector<8xf32>
// CHECK-NEXT:      vector.maskedstore %arg1[%{{.*}}], %[[MASK]], %[[Y]]
//
// SSE has no masked loads, so the remainder takes whole registers and then single elements.
// SSE-LABEL: func.func @dynamic_size(
// SSE-NOT:     masked
// SSE:         arith.negf %{{.*}} : vector<16xf32>
// SSE-NOT:     masked
// SSE:         arith.negf %{{.*}} : vector<4xf32>
// SSE-NOT:     masked
// SSE:         arith.negf %{{.*}} : vector<1xf32>
// SSE-NOT:     masked
// SSE:         return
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

// Rows of 3 would fill no register. They are contiguous, so the two loops become one over all 192 elements.
// CHECK-LABEL: func.func @contiguous_loops_collapse(
// CHECK:         scf.for %{{.*}} = %c0 to %c6 step %c1 {
// CHECK-NOT:       scf.for
// CHECK:           vector.store {{.*}} vector<32xf32>
// CHECK-NEXT:    }
// CHECK-NEXT:    return
func.func @contiguous_loops_collapse(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [64, 3], strides: [3, 1] : !flat to memref<64x3xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [64, 3], strides: [3, 1] : !flat to memref<64x3xf32>
  linalg.generic #map2d ins(%x : memref<64x3xf32>) outs(%y : memref<64x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.negf %in : f32
    linalg.yield %0 : f32
  }
  return
}

// The accumulator is a loop-carried vector, and the fill is gone. After the loop, its lanes are added pairwise.
// CHECK-LABEL: func.func @sum(
// CHECK-NOT:     linalg.fill
// CHECK:         %[[SUMS:.*]] = scf.for {{.*}} iter_args(%[[OLD:.*]] = %{{.*}}) -> (vector<32xf32>) {
// CHECK:           %[[X:.*]] = vector.load %arg0
// CHECK-NEXT:      %[[NEW:.*]] = arith.addf %[[OLD]], %[[X]]
// CHECK-NEXT:      scf.yield %[[NEW]]
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[LOW:.*]] = vector.shuffle %[[SUMS]], %[[SUMS]] [0, 1,
// CHECK-NEXT:    %[[HIGH:.*]] = vector.shuffle %[[SUMS]], %[[SUMS]] [16, 17,
// CHECK-NEXT:    arith.addf %[[LOW]], %[[HIGH]] : vector<16xf32>
// CHECK:         %[[TOTAL:.*]] = vector.extract
// CHECK:         memref.store %[[TOTAL]], %arg1
// CHECK-NEXT:    return
func.func @sum(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [128], strides: [1] : !flat to memref<128xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [1], strides: [1] : !flat to memref<1xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%y : memref<1xf32>)
  linalg.generic #sum ins(%x : memref<128xf32>) outs(%y : memref<1xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.addf %out, %in : f32
    linalg.yield %0 : f32
  }
  return
}

// Here the parallel loop is the contiguous one, so each lane sums one column and no lanes are combined.
// CHECK-LABEL: func.func @column_sums(
// CHECK:         scf.for {{.*}} -> (vector<8xf32>
// CHECK:           vector.load %arg0[%{{.*}}] : memref<?xf32>, vector<8xf32>
// CHECK:           arith.addf {{.*}} : vector<8xf32>
// CHECK-NOT:     vector.shuffle
// CHECK:         vector.store %{{.*}}, %arg1[%{{.*}}] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT:    return
func.func @column_sums(%X: !flat, %Y: !flat) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [20, 8], strides: [8, 1] : !flat to memref<20x8xf32>
  %y = memref.reinterpret_cast %Y to offset: [0], sizes: [8], strides: [1] : !flat to memref<8xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%y : memref<8xf32>)
  linalg.generic #column_sums ins(%x : memref<20x8xf32>) outs(%y : memref<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.addf %out, %in : f32
    linalg.yield %0 : f32
  }
  return
}

// A register tile of 6 rows by 16 columns is carried through the reduction loop, and stored only after it. Each
// iteration loads one row of B, and multiplies it by a broadcast element of A for each of the 6 rows.
// CHECK-LABEL: func.func @matmul(
// CHECK:         scf.for %{{.*}} = %c0 to %c2 step %c1 {
// CHECK:           %{{.*}}:6 = scf.for %{{.*}} to %c100 step {{.*}} iter_args
// CHECK:             %[[B:.*]] = vector.load %arg1[%{{.*}}] : memref<?xf32>, vector<16xf32>
// CHECK:             %[[ELEMENT:.*]] = memref.load %arg0
// CHECK-NEXT:        %[[A:.*]] = vector.broadcast %[[ELEMENT]]
// CHECK-NEXT:        math.fma %[[A]], %[[B]],
// CHECK-COUNT-5:  math.fma %{{.*}}, %[[B]],
// CHECK-NEXT:        scf.yield
// CHECK-COUNT-6: vector.store %{{.*}}, %arg2
// CHECK-NEXT:    }
// CHECK-NEXT:    return
func.func @matmul(%A: !flat, %B: !flat, %C: !flat) {
  %a = memref.reinterpret_cast %A to offset: [0], sizes: [12, 100], strides: [100, 1] : !flat to memref<12x100xf32>
  %b = memref.reinterpret_cast %B to offset: [0], sizes: [100, 16], strides: [16, 1] : !flat to memref<100x16xf32>
  %c = memref.reinterpret_cast %C to offset: [0], sizes: [12, 16], strides: [16, 1] : !flat to memref<12x16xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<12x16xf32>)
  linalg.generic #matmul ins(%a, %b : memref<12x100xf32>, memref<100x16xf32>) outs(%c : memref<12x16xf32>) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %0 = math.fma %left, %right, %sum : f32
    linalg.yield %0 : f32
  }
  return
}

// Two lanes might update the same element, so an ordered scatter becomes a scalar loop.
// CHECK-LABEL: func.func @scatter(
// CHECK:         scf.for %[[I:.*]] = %c0 to %c64 step %c1 {
// CHECK-NEXT:      %[[POSITION:.*]] = memref.load %arg2[%[[I]]]
// CHECK-NEXT:      %[[AT:.*]] = arith.index_cast %[[POSITION]]
// CHECK-NEXT:      %[[OLD:.*]] = memref.load %arg1[%[[AT]]]
// CHECK-NEXT:      %[[X:.*]] = memref.load %arg0[%[[I]]]
// CHECK-NEXT:      %[[NEW:.*]] = arith.addf %[[OLD]], %[[X]] : f32
// CHECK-NEXT:      memref.store %[[NEW]], %arg1[%[[AT]]]
// CHECK-NEXT:    }
func.func @scatter(%X: !flat, %Y: !flat, %At: memref<?xi64>) {
  %x = memref.reinterpret_cast %X to offset: [0], sizes: [64], strides: [1] : !flat to memref<64xf32>
  %at = memref.reinterpret_cast %At to offset: [0], sizes: [64], strides: [1] : memref<?xi64> to memref<64xi64>
  linalg.generic #in_order ins(%x, %at : memref<64xf32>, memref<64xi64>) attrs = {stepwell.ordered} {
  ^bb0(%in: f32, %position: i64):
    %i = arith.index_cast %position : i64 to index
    %old = memref.load %Y[%i] : !flat
    %new = arith.addf %old, %in : f32
    memref.store %new, %Y[%i] : !flat
    linalg.yield
  }
  return
}
