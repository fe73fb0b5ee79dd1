// Each stage's output parses back, and resuming from it gives the same code as an uninterrupted run.
// RUN: stepwell-opt %s --sw-to-cpu=cpu=x86-64-v3 -o %t.whole
// RUN: stepwell-opt %s --sw-inline-calls --sw-simplify --sw-expand-sort --sw-to-linalg --sw-fuse -o %t.linalg
// RUN: stepwell-opt %t.linalg --sw-bufferize --sw-pack=cpu=x86-64-v3 --sw-tile=cpu=x86-64-v3 -o %t.tiled
// RUN: stepwell-opt %t.tiled --sw-parallelize --sw-vectorize=cpu=x86-64-v3 -o %t.vector
// RUN: stepwell-opt %t.vector --sw-expand-math=cpu=x86-64-v3 --sw-plan-memory --sw-cancellation --sw-to-llvm -o %t.llvm
// RUN: diff %t.whole %t.llvm
// RUN: stepwell-opt %t.llvm --emit=llvm -o %t.ll
// RUN: cat %t.linalg %t.tiled %t.vector %t.llvm %t.ll | filecheck %s

// CHECK:     func.func @descend({{.*}}tensor<
// CHECK-NOT: "sw.
// CHECK:       linalg.generic
// CHECK-NOT: "sw.

// CHECK:     func.func @descend(
// CHECK-NOT: tensor<
// CHECK:       scf.forall
// CHECK-NOT: tensor<

// CHECK:     func.func @descend(
// CHECK-NOT: {{linalg|scf.forall}}
// CHECK:       vector.load
// CHECK-NOT: {{linalg|scf.forall}}

// CHECK:     llvm.func @stepwell_entry_descend(
// CHECK-NOT: {{(arith|func|memref|scf|builtin)\.[a-z_]+ }}

// CHECK:     define i32 @stepwell_entry_descend(ptr

!weights = tensor<256x128xf32>
!data = tensor<?x256xf32>
!hidden = tensor<?x128xf32>

// for _ in range(steps): w -= x.T @ np.tanh(x @ w)
func.func @descend(%rows: i64, %x: !data {sw.sizes = [0]}, %w: memref<?xf32>, %steps: i64) {
  %zero = "sw.constant"() {value = 0} : () -> i64
  %one = "sw.constant"() {value = 1} : () -> i64
  %has_rows = "sw.compare"(%rows, %zero) {predicate = "gt"} : (i64, i64) -> i1
  "sw.check"(%has_rows, %rows) {site = 0} : (i1, i64) -> ()
  scf.for %step = %zero to %steps step %one : i64 {
    %now = "sw.read"(%w) {offset = 0, strides = [128, 1]} : (memref<?xf32>) -> !weights
    %0 = "sw.matmul"(%x, %now) : (!data, !weights) -> !hidden
    %1 = "sw.tanh"(%0) : (!hidden) -> !hidden
    %2 = "sw.transpose"(%x) {permutation = [1, 0]} : (!data) -> tensor<256x?xf32>
    %3 = "sw.matmul"(%2, %1) : (tensor<256x?xf32>, !hidden) -> !weights
    %next = "sw.sub"(%now, %3) : (!weights, !weights) -> !weights
    "sw.write"(%w, %next) {offset = 0, strides = [128, 1]} : (memref<?xf32>, !weights) -> ()
  }
  return
}
