// RUN: stepwell-opt %s --sw-resolve-transforms --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-vmap | filecheck %s --check-prefix=VMAP

// CHECK-LABEL: func.func @vmap_of_grad
// CHECK-NOT:     level
// CHECK:         "sw.cos"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
// CHECK-NOT:     level
// CHECK:         return
// Run alone, --sw-vmap leaves a batch unchanged while another transform is still inside it.
// VMAP-LABEL: func.func @vmap_of_grad
// VMAP:         "sw.begin_batch"
// VMAP:         "sw.sin"({{.*}}) : (f32) -> f32
func.func @vmap_of_grad(%xs: tensor<8xf32>, %one: f32) -> tensor<8xf32> {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8xf32>) -> f32
  "sw.begin_grad"() {level = 2} : () -> ()
  %tracked = "sw.track"(%x) {level = 2} : (f32) -> f32
  %y = "sw.sin"(%tracked) : (f32) -> f32
  "sw.seed"(%y, %one) {level = 2} : (f32, f32) -> ()
  %slope = "sw.gradient"(%tracked) {level = 2} : (f32) -> f32
  "sw.end_grad"() {level = 2} : () -> ()
  %slopes = "sw.rebatch"(%slope) {level = 1} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 1} : () -> ()
  return %slopes : tensor<8xf32>
}

// CHECK-LABEL: func.func @grad_of_vmap
// CHECK-NOT:     level
// CHECK:         "sw.cos"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
// CHECK-NOT:     level
// CHECK:         return
// VMAP-LABEL: func.func @grad_of_vmap
// VMAP-NOT:     sw.begin_batch
// VMAP:         "sw.sin"({{.*}}) : (tensor<8xf32>)
// VMAP:         "sw.end_grad"
func.func @grad_of_vmap(%xs: tensor<8xf32>, %ones: tensor<8xf32>) -> tensor<8xf32> {
  "sw.begin_grad"() {level = 1} : () -> ()
  %tracked = "sw.track"(%xs) {level = 1} : (tensor<8xf32>) -> tensor<8xf32>
  "sw.begin_batch"() {level = 2, size = 8} : () -> ()
  %x = "sw.unbatch"(%tracked) {level = 2} : (tensor<8xf32>) -> f32
  %y = "sw.sin"(%x) : (f32) -> f32
  %ys = "sw.rebatch"(%y) {level = 2} : (f32) -> tensor<8xf32>
  "sw.end_batch"() {level = 2} : () -> ()
  "sw.seed"(%ys, %ones) {level = 1} : (tensor<8xf32>, tensor<8xf32>) -> ()
  %slopes = "sw.gradient"(%tracked) {level = 1} : (tensor<8xf32>) -> tensor<8xf32>
  "sw.end_grad"() {level = 1} : () -> ()
  return %slopes : tensor<8xf32>
}
