// RUN: stepwell-opt %s --sw-to-linalg --sw-narrow=cpu=x86-64-v4-bf16 --sw-fuse | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v4-bf16 --emit=asm | filecheck %s --check-prefix=BF16
// RUN: stepwell-opt %s --sw-to-linalg --sw-narrow=cpu=x86-64-v4 --sw-fuse | filecheck %s --check-prefix=V4

!narrow = tensor<64x64xbf16>
!wide = tensor<64x64xf32>

// CHECK:     linalg.generic {{.*}}"reduction"{{.*}} ins(%arg0, %arg1 : tensor<64x64xi16>, tensor<64x64xi16>)
// CHECK:       arith.extf {{.*}} : bf16 to f32
// CHECK-NOT: linalg.generic
// CHECK:     return

// BF16:     vdpbf16ps
// BF16-NOT: vfmadd
// BF16:     vpdpbusd

// V4: linalg.generic {{.*}}"reduction"{{.*}} : tensor<64x64xf32>, tensor<64x64xf32>)
func.func @matmul(%a: !narrow, %b: !narrow) -> !wide {
  %0 = "sw.cast"(%a) : (!narrow) -> !wide
  %1 = "sw.cast"(%b) : (!narrow) -> !wide
  %2 = "sw.matmul"(%0, %1) : (!wide, !wide) -> !wide
  return %2 : !wide
}

// CHECK:     linalg.generic {{.*}}"reduction"{{.*}} ins(%arg0, %arg1 : tensor<64x64xi8>, tensor<64x64xi8>)
// CHECK:       arith.extsi {{.*}} : i8 to i32
func.func @of_bytes(%a: tensor<64x64xi8>, %b: tensor<64x64xi8>) -> tensor<64x64xi32> {
  %0 = "sw.cast"(%a) : (tensor<64x64xi8>) -> tensor<64x64xi32>
  %1 = "sw.cast"(%b) : (tensor<64x64xi8>) -> tensor<64x64xi32>
  %2 = "sw.matmul"(%0, %1) : (tensor<64x64xi32>, tensor<64x64xi32>) -> tensor<64x64xi32>
  return %2 : tensor<64x64xi32>
}
