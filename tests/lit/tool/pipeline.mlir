// RUN: stepwell-opt %s --cse --canonicalize | filecheck %s
// RUN: stepwell-opt -cse -canonicalize -o %t < %s && filecheck %s < %t
// RUN: stepwell-opt %s --pass-pipeline='builtin.module(func.func(cse), canonicalize{top-down=true})' | filecheck %s
// RUN: stepwell-opt %s --cse --canonicalize --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 \
// RUN:   | filecheck %s --check-prefix=TRACE
// RUN: stepwell-opt %s --mlir-print-debuginfo | filecheck %s --check-prefix=WHERE

func.func @twice(%x: i32) -> i32 {
  %a = arith.muli %x, %x : i32
  %b = arith.muli %x, %x : i32
  %difference = arith.subi %a, %b : i32
  return %difference : i32
}

// CHECK:      %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK-NEXT: return %[[ZERO]]

// TRACE:      IR Dump After cse
// TRACE:      arith.subi %0, %0
// TRACE:      IR Dump After canonicalize
// TRACE:      arith.constant 0
// TRACE:      Execution time report
// TRACE:      %)  cse
// TRACE-NEXT: %)  canonicalize
// TRACE:      (100.0%)  Total

// WHERE: loc("{{.*}}pipeline.mlir":11:17)
