// RUN: stepwell-opt %s --split-input-file --sw-to-cpu --verify-diagnostics

func.func @named_op(%x: tensor<4x4xf32>, %z: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{'vector.print' op is not supported by Stepwell}}
  vector.print str "here"
  %r = linalg.matmul ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%z : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}

// -----

// expected-error @+1 {{'func.func' op uses the type tensor<4xcomplex<f32>>, which Stepwell does not support}}
func.func @complex(%x: tensor<4xcomplex<f32>>) {
  return
}

// -----

// expected-error @+1 {{'func.func' op takes a memref<4xf32, strided<[2]>>, which is not dense and row-major}}
func.func @gaps(%x: memref<4xf32, strided<[2]>>) {
  return
}

// -----

func.func @converted(%x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-error @+1 {{'tosa.cast' op becomes a 'tensor.empty' op, which uses the type tensor<4xi48>}}
  %wide = tosa.cast %x : (tensor<4xi32>) -> tensor<4xi48>
  %twice = tosa.add %wide, %wide : (tensor<4xi48>, tensor<4xi48>) -> tensor<4xi48>
  %r = tosa.cast %twice : (tensor<4xi48>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

func.func @vectors(%x: memref<?xf32>) {
  %zero = arith.constant 0 : index
  %length = memref.dim %x, %zero : memref<?xf32>
  // expected-error @+1 {{'vector.load' op is not supported by Stepwell}}
  %first = vector.load %x[%zero] : memref<?xf32>, vector<4xf32>
  return
}
