// RUN: stepwell-opt %s --sw-bufferize --split-input-file --verify-diagnostics | filecheck %s

#same = affine_map<(i, j) -> (i, j)>
#copying = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
#transposing = {indexing_maps = [affine_map<(i, j) -> (j, i)>, #same], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: func.func @result_becomes_an_argument(%arg0: memref<?xf32>, %arg1: memref<?xf32>) {
// CHECK-NOT:     {{tensor|memref.alloc}}
// CHECK-DAG:     %[[IN:.*]] = memref.reinterpret_cast %arg0
// CHECK-DAG:     %[[OUT:.*]] = memref.reinterpret_cast %arg1
// CHECK:         linalg.generic {{.*}} ins(%[[IN]] : {{.*}} outs(%[[OUT]] :
// CHECK-NOT:     {{tensor|memref.alloc}}
// CHECK:         return{{$}}
func.func @result_becomes_an_argument(%x: tensor<20x30xf32>) -> tensor<20x30xf32> {
  %empty = tensor.empty() : tensor<20x30xf32>
  %0 = linalg.generic #copying ins(%x : tensor<20x30xf32>) outs(%empty : tensor<20x30xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<20x30xf32>
  return %0 : tensor<20x30xf32>
}

// The temporary is stored transposed, so that both it and its source are walked in memory order.
// CHECK-LABEL: func.func @temporary_follows_its_source({{.*}}) -> f32
// CHECK:         %[[BUFFER:.*]] = memref.alloc
// CHECK:         memref.reinterpret_cast %[[BUFFER]] {{.*}} sizes: [200, 300]
// CHECK:         %[[ELEMENT:.*]] = memref.load %[[BUFFER]][
// CHECK:         return %[[ELEMENT]]
func.func @temporary_follows_its_source(%x: tensor<200x300xf32>, %i: index) -> f32 {
  %empty = tensor.empty() : tensor<300x200xf32>
  %0 = linalg.generic #transposing ins(%x : tensor<200x300xf32>) outs(%empty : tensor<300x200xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<300x200xf32>
  %1 = tensor.extract %0[%i, %i] : tensor<300x200xf32>
  return %1 : f32
}

// CHECK-LABEL: func.func @sizes_move_into_the_index(%arg0: i64, %arg1: memref<?xf32>, %arg2: index)
// CHECK:         memref.load %arg1
func.func @sizes_move_into_the_index(%n: i64, %x: tensor<?x?xf32> {sw.sizes = [0, 0]}, %i: index) -> f32 {
  %0 = tensor.extract %x[%i, %i] : tensor<?x?xf32>
  return %0 : f32
}

// -----

// CHECK:       memref.global "private" constant @[[TABLE:.*]] : memref<4xi32> = dense<[1, 2, 3, 4]>
// CHECK:       func.func @table
// CHECK:         memref.get_global @[[TABLE]]
func.func @table(%i: index) -> i32 {
  %0 = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %1 = tensor.extract %0[%i, %i] : tensor<2x2xi32>
  return %1 : i32
}

// -----

// CHECK-LABEL: func.func @returns_its_argument
// CHECK:       linalg.generic
func.func @returns_its_argument(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

func.func @not_lowered(%x: tensor<4xf32>) -> f32 {
  // expected-error @+1 {{takes a tensor; lower it to linalg first}}
  %0 = "sw.reduce"(%x) {axes = [0], kind = "add"} : (tensor<4xf32>) -> f32
  return %0 : f32
}

// -----

#summing = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]
}

func.func @sum_with_a_start(%x: tensor<4x4xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{must reduce into a linalg.fill of the identity}}
  %0 = linalg.generic #summing ins(%x : tensor<4x4xf32>) outs(%start : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %1 = arith.addf %out, %in : f32
    linalg.yield %1 : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// expected-error @+1 {{must have one block; write its control flow with scf}}
func.func @branches() {
  cf.br ^next
^next:
  return
}

// -----

// expected-error @+1 {{expected elements of i1, i8, i16, i32, i64, f16, f32, f64, not bf16}}
func.func @foreign_elements(%x: tensor<4xbf16>) {
  return
}
