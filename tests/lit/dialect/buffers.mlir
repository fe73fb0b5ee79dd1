// RUN: stepwell-opt %s | stepwell-opt | filecheck %s

// CHECK-LABEL: func.func @effects(
func.func @effects(%arg0: memref<?xf32>, %arg1: tensor<4xf32>, %arg2: i64, %arg3: tensor<4xi64>, %arg4: i1) {
  // CHECK-NEXT: %0 = "sw.alloc"(%arg2) {size = "?"} : (i64) -> memref<?xf32>
  %0 = "sw.alloc"(%arg2) {size = "?"} : (i64) -> memref<?xf32>
  // CHECK-NEXT: %1 = "sw.read"(%arg0, %arg2) {offset = "?", strides = [2]} : (memref<?xf32>, i64) -> tensor<4xf32>
  %1 = "sw.read"(%arg0, %arg2) {offset = "?", strides = [2]} : (memref<?xf32>, i64) -> tensor<4xf32>
  // CHECK-NEXT: "sw.write"(%arg0, %arg1, %arg2) {offset = 3 : i64, strides = ["?"]} : (memref<?xf32>, tensor<4xf32>, i64) -> ()
  "sw.write"(%arg0, %arg1, %arg2) {offset = 3 : i64, strides = ["?"]} : (memref<?xf32>, tensor<4xf32>, i64) -> ()
  // CHECK-NEXT: "sw.scatter"(%arg0, %arg1, %arg3) {kind = "add"} : (memref<?xf32>, tensor<4xf32>, tensor<4xi64>) -> ()
  "sw.scatter"(%arg0, %arg1, %arg3) {kind = "add"} : (memref<?xf32>, tensor<4xf32>, tensor<4xi64>) -> ()
  // CHECK-NEXT: "sw.check"(%arg4, %arg2, %arg2) {site = 0 : i64} : (i1, i64, i64) -> ()
  "sw.check"(%arg4, %arg2, %arg2) {site = 0 : i64} : (i1, i64, i64) -> ()
  return
}
