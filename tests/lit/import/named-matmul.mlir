// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// A product into zeros is one sw.matmul.
// CHECK: func.func @product
// CHECK-NEXT: %0 = "sw.matmul"(%arg0, %arg1)
// CHECK-NEXT: return %0
// ASM: vfmadd{{.*}}ps
func.func @product(%p: tensor<6x10xf32>, %q: tensor<10x3xf32>) -> tensor<6x3xf32> {
  %zero = arith.constant 0.0 : f32
  %blank = tensor.empty() : tensor<6x3xf32>
  %start = linalg.fill ins(%zero : f32) outs(%blank : tensor<6x3xf32>) -> tensor<6x3xf32>
  %r = linalg.matmul ins(%p, %q : tensor<6x10xf32>, tensor<10x3xf32>) outs(%start : tensor<6x3xf32>) -> tensor<6x3xf32>
  return %r : tensor<6x3xf32>
}
