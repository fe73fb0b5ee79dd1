// DEFINE: %{hot-loops} = --split-input-file --emit=asm | %python %S/Inputs/hot_loops.py | filecheck %s
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 %{hot-loops} --check-prefixes=CHECK,V3
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v4 %{hot-loops} --check-prefixes=CHECK,V4
// RUN: stepwell-opt %s --sw-to-cpu=cpu=aarch64 %{hot-loops} --check-prefixes=CHECK,ARM

// The register tile touches no stack memory, so nothing is spilled.
// CHECK-LABEL: loop of matmul:
// CHECK-NOT:   {{%rsp|\[sp|call|\sbl\s}}
// V3:          vfmadd{{[0-9]+}}ps {{.*}}%ymm
// V4:          vfmadd{{[0-9]+}}ps {{.*}}%zmm
// ARM:         fmla v{{[0-9]+}}.4s
// CHECK-NOT:   {{%rsp|\[sp|call|\sbl\s}}
// CHECK:       end of loop
func.func @matmul(%a: tensor<750x784xf32>, %b: tensor<784x1000xf32>) -> tensor<750x1000xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<750x784xf32>, tensor<784x1000xf32>) -> tensor<750x1000xf32>
  return %0 : tensor<750x1000xf32>
}

// -----

// Here the panel is on the stack. The register tile stores nothing, so nothing is spilled.
// CHECK-LABEL: loop of wide_matmul:
// CHECK-NOT:   {{mm[0-9]+, .*\(|\sst[rpu1]|call|\sbl\s}}
// V3:          vfmadd{{[0-9]+}}ps {{.*}}%ymm
// V4:          vfmadd{{[0-9]+}}ps {{.*}}%zmm
// ARM:         fmla v{{[0-9]+}}.4s
// CHECK-NOT:   {{mm[0-9]+, .*\(|\sst[rpu1]|call|\sbl\s}}
// CHECK:       end of loop
func.func @wide_matmul(%a: tensor<250x784xf32>, %b: tensor<784x1000xf32>) -> tensor<250x1000xf32> {
  %0 = "sw.matmul"(%a, %b) : (tensor<250x784xf32>, tensor<784x1000xf32>) -> tensor<250x1000xf32>
  return %0 : tensor<250x1000xf32>
}

// -----

!matrix = tensor<?x?xf64>

// With run-time sizes an address may come from the stack, but no vector does.
// CHECK-LABEL: loop of dynamic_matmul:
// CHECK-NOT:   {{%rsp.*mm|mm.*%rsp|q[0-9]+, \[sp|call|\sbl\s}}
// V3:          vfmadd{{[0-9]+}}pd {{.*}}%ymm
// V4:          vfmadd{{[0-9]+}}pd {{.*}}%zmm
// ARM:         fmla v{{[0-9]+}}.2d
// CHECK-NOT:   {{%rsp.*mm|mm.*%rsp|q[0-9]+, \[sp|call|\sbl\s}}
// CHECK:       end of loop
func.func @dynamic_matmul(
    %m: i64, %k: i64, %n: i64, %a: !matrix {sw.sizes = [0, 1]}, %b: !matrix {sw.sizes = [1, 2]}) -> !matrix {
  %0 = "sw.matmul"(%a, %b) : (!matrix, !matrix) -> !matrix
  return %0 : !matrix
}

// -----

!matrix = tensor<4096x1000xf32>
!column = tensor<4096xf32>

// The exponential is inline, on the widest registers.
// CHECK-LABEL: loop of softmax:
// CHECK-NOT:   {{call|\sbl\s}}
// V3:          vfmadd{{[0-9]+}}ps {{.*}}%ymm
// V4:          vfmadd{{[0-9]+}}ps {{.*}}%zmm
// ARM:         fmla v{{[0-9]+}}.4s
// CHECK-NOT:   {{call|\sbl\s}}
// CHECK:       end of loop
func.func @softmax(%x: !matrix) -> !matrix {
  %top = "sw.reduce"(%x) {axes = [1], kind = "max"} : (!matrix) -> !column
  %tops = "sw.broadcast"(%top) {axes = [0]} : (!column) -> !matrix
  %shifted = "sw.sub"(%x, %tops) : (!matrix, !matrix) -> !matrix
  %weights = "sw.exp"(%shifted) : (!matrix) -> !matrix
  %sum = "sw.reduce"(%weights) {axes = [1], kind = "add"} : (!matrix) -> !column
  %sums = "sw.broadcast"(%sum) {axes = [0]} : (!column) -> !matrix
  %result = "sw.div"(%weights, %sums) : (!matrix, !matrix) -> !matrix
  return %result : !matrix
}

// -----

!long = tensor<1048576xf64>

// The call that handles huge arguments of a sine is outside the hot loop.
// CHECK-LABEL: loop of transcendentals:
// CHECK-NOT:   {{call|\sbl\s}}
// V3:          vfmadd{{[0-9]+}}pd {{.*}}%ymm
// V4:          vfmadd{{[0-9]+}}pd {{.*}}%zmm
// ARM:         fmla v{{[0-9]+}}.2d
// CHECK-NOT:   {{call|\sbl\s}}
// CHECK:       end of loop
func.func @transcendentals(%x: !long) -> !long {
  %0 = "sw.sin"(%x) : (!long) -> !long
  %1 = "sw.exp"(%0) : (!long) -> !long
  %2 = "sw.log"(%1) : (!long) -> !long
  %3 = "sw.tanh"(%2) : (!long) -> !long
  return %3 : !long
}
