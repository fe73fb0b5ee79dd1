// RUN: stepwell-opt %s --convert-to-llvm --emit=llvm | filecheck %s --check-prefix=LLVM
// RUN: env STEPWELL_CPU=x86-64-v4 stepwell-opt %s --convert-to-llvm --emit=asm | filecheck %s --check-prefix=V4
// RUN: env STEPWELL_CPU=x86-64-v3 stepwell-opt %s --convert-to-llvm --emit=asm | filecheck %s --check-prefix=V3
// RUN: env STEPWELL_CPU=x86-64-v2 stepwell-opt %s --convert-to-llvm --emit=asm | filecheck %s --check-prefix=V2
// RUN: env STEPWELL_CPU=aarch64 stepwell-opt %s --convert-to-llvm --emit=asm | filecheck %s --check-prefix=ARM
// RUN: not stepwell-opt %s --emit=asm 2>&1 | filecheck %s --check-prefix=UNLOWERED

func.func @contracted(%x: vector<16xf32>, %y: vector<16xf32>) -> vector<16xf32> {
  %product = arith.mulf %x, %y fastmath<contract> : vector<16xf32>
  %sum = arith.addf %product, %y fastmath<contract> : vector<16xf32>
  return %sum : vector<16xf32>
}

func.func @exact(%x: f64, %y: f64) -> f64 {
  %product = arith.mulf %x, %y : f64
  %sum = arith.addf %product, %y : f64
  return %sum : f64
}

// LLVM: define <16 x float> @contracted(
// LLVM: fmul contract <16 x float>

// V4: vfmadd{{.*}}%zmm
// V4: exact:
// V4: vmulsd
// V4: vaddsd

// V3: vfmadd{{.*}}%ymm
// V3: vfmadd{{.*}}%ymm

// V2: mulps {{.*}}%xmm
// V2: addps {{.*}}%xmm

// ARM: fmla v{{[0-9]+}}.4s
// ARM: exact:
// ARM: fmul d
// ARM: fadd d

// UNLOWERED: emit.mlir:8:1: error: 'func.func' op must be lowered to the llvm dialect before code generation
