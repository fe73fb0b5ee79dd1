// RUN: stepwell-opt %s --sw-import --sw-simplify | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// An affine loop is a user loop, and is vectorized like one.
// CHECK: func.func @f(%arg0: memref<?xf32>, %arg1: memref<?xf32>)
// CHECK: scf.for {{.*}} : i64
// ASM: vmulps
func.func @f(%a: memref<64xf32>, %b: memref<64xf32>) {
  affine.for %i = 0 to 64 {
    %x = affine.load %a[%i] : memref<64xf32>
    %y = arith.mulf %x, %x : f32
    affine.store %y, %b[%i] : memref<64xf32>
  }
  return
}
