// RUN: stepwell-opt %s --sw-to-linalg --sw-gpu-narrow-products --sw-fuse | filecheck %s
// RUN: stepwell-opt %s --sw-to-gpu | filecheck %s --check-prefix=PTX

!narrow = tensor<64x64xbf16>
!wide = tensor<64x64xf32>

// CHECK:     linalg.generic {{.*}}"reduction"{{.*}} ins(%arg0, %arg1 : tensor<64x64xi16>, tensor<64x64xi16>)
// CHECK-NOT: linalg.generic

// PTX: llvm.func @stepwell_entry_matmul
// PTX: llvm.mlir.global external constant @stepwell_kernel_image({{.*}}.target sm_80{{.*}}mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
// PTX: llvm.mlir.global external constant @stepwell_kernel_names({{.*}}matmul_0")
func.func @matmul(%a: !narrow, %b: !narrow) -> !wide {
  %0 = "sw.cast"(%a) : (!narrow) -> !wide
  %1 = "sw.cast"(%b) : (!narrow) -> !wide
  %2 = "sw.matmul"(%0, %1) : (!wide, !wide) -> !wide
  return %2 : !wide
}
