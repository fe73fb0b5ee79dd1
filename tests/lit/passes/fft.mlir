// RUN: stepwell-opt %s --sw-expand-fft=cpu=x86-64-v4 --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-expand-fft=cpu=x86-64-v4 --sw-define-fft=cpu=x86-64-v4 | filecheck %s --check-prefix=BODY
// RUN: stepwell-opt %s --sw-fft-to-matmuls | filecheck %s --check-prefix=MATMUL

// Both parts go to one buffer, in which each axis is transformed in place.
// CHECK-LABEL: func.func @plane
// CHECK:         %[[BUFFER:.*]] = "sw.alloc"
// CHECK:         "sw.write"(%[[BUFFER]], %arg0) {offset = 0 : i64, strides = [16, 1]}
// CHECK-NEXT:    "sw.write"(%[[BUFFER]], %arg1) {offset = 208 : i64, strides = [16, 1]}
// CHECK:         call @stepwell_fft_float64_16_rows({{.*}}, %[[BUFFER]])
// CHECK:         call @stepwell_fft_float64_8_columns({{.*}}, %[[BUFFER]])
// CHECK-NEXT:    "sw.read"(%[[BUFFER]]) {offset = 0 : i64, strides = [208, 16, 1]}
// MATMUL-LABEL: func.func @plane
// MATMUL-COUNT-8: "sw.matmul"
func.func @plane(%real: tensor<8x16xf64>, %imag: tensor<8x16xf64>) -> tensor<2x8x16xf64> {
  %0 = "sw.fft"(%real, %imag) {axes = [0, 1]} : (tensor<8x16xf64>, tensor<8x16xf64>) -> tensor<2x8x16xf64>
  return %0 : tensor<2x8x16xf64>
}

// A large prime becomes a convolution: the transforms of the signal and of the chirp, and one back.
// CHECK-LABEL: func.func @prime
// CHECK-COUNT-3: call @stepwell_fft_float64_64_four_step
func.func @prime(%real: tensor<29xf64>, %imag: tensor<29xf64>) -> tensor<2x29xf64> {
  %0 = "sw.fft"(%real, %imag) {axes = [0]} : (tensor<29xf64>, tensor<29xf64>) -> tensor<2x29xf64>
  return %0 : tensor<2x29xf64>
}

// With a transform in each lane, columns need no shuffle.
// BODY-LABEL: func.func private @stepwell_fft_float64_8_columns
// BODY-NOT:     vector.shuffle
// BODY:         math.fma {{.*}} : vector<8xf64>
// BODY-NOT:     vector.shuffle
// BODY:         return
