// RUN: stepwell-opt %s --sw-gpu-expand-math | filecheck %s --check-prefix=MATH
// RUN: stepwell-opt %s --sw-gpu-host | filecheck %s --check-prefix=HOST
// RUN: stepwell-opt %s --sw-gpu-expand-math --sw-gpu-host --sw-gpu-to-nvvm | filecheck %s --check-prefix=NVVM
// RUN: stepwell-opt %s --sw-gpu-expand-math --sw-gpu-host --sw-gpu-to-nvvm --sw-gpu-embed | filecheck %s --check-prefix=EMBED
// RUN: not stepwell-opt %s --sw-gpu-to-nvvm 2>&1 | filecheck %s --check-prefix=EARLY
// RUN: not stepwell-opt %s --sw-gpu-embed 2>&1 | filecheck %s --check-prefix=EARLY

// MATH:     gpu.func @sine_0
// MATH:       func.call @stepwell_sin_f32
// MATH:     func.func private @stepwell_sin_f32
// MATH:     func.func private @stepwell_rare_sin_f32{{.*}}"noinline"
// MATH-NOT: math.sin

// HOST:     func.func @f
// HOST:       call @stepwell_launch_request5
// HOST:       call @stepwell_read_request3
// HOST-NOT:   gpu.launch_func

// NVVM-NOT: __nv_
// NVVM: llvm.func @sine_0(%{{.*}}: !llvm.ptr){{.*}}nvvm.kernel
// NVVM:   nvvm.read.ptx.sreg.tid.x
// NVVM:   llvm.call_intrinsic "llvm.sqrt"

// EMBED-NOT: gpu.module
// EMBED:     @stepwell_kernel_image({{.*}}.entry sine_0{{.*}}sqrt.rn.f32

// EARLY: error: {{.*}}must be lowered by sw-gpu-host first
module attributes {gpu.container_module} {
  func.func @f(%x: memref<?xf32>) -> f32 {
    %one = arith.constant 1 : index
    %two = arith.constant 2 : index
    gpu.launch_func @kernels::@sine_0 blocks in (%one, %one, %one) threads in (%two, %one, %one) args(%x : memref<?xf32>)
    %result = memref.load %x[%one] : memref<?xf32>
    return %result : f32
  }
  gpu.module @kernels {
    gpu.func @sine_0(%x: memref<?xf32>) kernel {
      %i = gpu.thread_id x
      %0 = memref.load %x[%i] : memref<?xf32>
      %1 = math.sin %0 : f32
      %2 = math.sqrt %1 : f32
      memref.store %2, %x[%i] : memref<?xf32>
      gpu.return
    }
  }
}
