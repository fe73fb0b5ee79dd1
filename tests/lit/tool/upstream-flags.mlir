// RUN: stepwell-opt %s --sw-simplify --sw-to-linalg --mlir-print-ir-before=sw-to-linalg --mlir-print-ir-after=sw-simplify \
// RUN:   -o /dev/null 2>&1 | filecheck %s --check-prefix=NAMED
// NAMED:     IR Dump After sw-simplify
// NAMED:     IR Dump Before sw-to-linalg
// NAMED-NOT: IR Dump

// RUN: stepwell-opt %s --sw-inline-calls --cse --sw-simplify --mlir-print-ir-after-all --mlir-print-ir-after-change \
// RUN:   -o /dev/null 2>&1 | filecheck %s --check-prefix=CHANGED
// CHANGED-NOT: After sw-inline-calls
// CHANGED:     IR Dump After cse
// CHANGED-NOT: IR Dump

// RUN: not stepwell-opt %s --sw-simplify --sw-to-llvm --mlir-print-ir-after-failure \
// RUN:   --mlir-pass-pipeline-crash-reproducer=%t.mlir --mlir-pass-pipeline-local-reproducer 2>&1 \
// RUN:   | filecheck %s --check-prefix=FAILED
// RUN: not stepwell-opt %t.mlir --run-reproducer 2>&1 | filecheck %s --check-prefix=AGAIN
// FAILED-NOT: After sw-simplify
// FAILED:     IR Dump After sw-to-llvm Failed
// FAILED:     must be lowered before sw-to-llvm
// FAILED:     note: a reproducer is in
// AGAIN:      upstream-flags.mlir:{{.*}} error: 'sw.constant' op must be lowered before sw-to-llvm

// RUN: stepwell-opt %s --emit-bytecode -o %t.mlirbc
// RUN: stepwell-opt %t.mlirbc --mlir-print-op-generic --mlir-elide-elementsattrs-if-larger=2 \
// RUN:   | filecheck %s --check-prefix=GENERIC
// GENERIC: "func.func"
// GENERIC: dense_resource<__elided__>

// RUN: echo '"other.op"() : () -> ()' | stepwell-opt --allow-unregistered-dialect | filecheck %s --check-prefix=OTHER
// OTHER: "other.op"

// RUN: stepwell-opt --version | filecheck %s --check-prefix=VERSION
// VERSION: MLIR 22.

// Upstream's passes would leave sw ops alone, since IRDL gives them no traits.
// RUN: stepwell-opt %s --cse | filecheck %s
// RUN: stepwell-opt %s --pass-pipeline='builtin.module(func.func(canonicalize))' | filecheck %s
// CHECK:      %0 = "sw.constant"
// CHECK-NEXT: %1 = "sw.mul"(%arg0, %0)
// CHECK-NEXT: return %1, %1

// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --sw-tile=sizes=2 | filecheck %s --check-prefix=TILED
// TILED: scf.forall (%{{.*}}) in (2)
func.func @f(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %table = "sw.constant"() {value = dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>} : () -> tensor<4xf32>
  %a = "sw.mul"(%x, %table) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %b = "sw.mul"(%x, %table) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %dead = "sw.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}
