// RUN: stepwell-opt %s --sw-to-linalg --cse --sw-fuse | filecheck %s
// RUN: stepwell-opt %s --sw-to-linalg --cse --sw-to-cpu=cpu=x86-64-v3 --emit=asm | filecheck %s --check-prefix=ASM

// cse lets two sums share one linalg.fill.
// CHECK-COUNT-2: linalg.fill
// ASM: vsubps
func.func @variance(%x: tensor<8x16xf32>) -> tensor<8xf32> {
  %s = "sw.reduce"(%x) {axes = [1], kind = "add"} : (tensor<8x16xf32>) -> tensor<8xf32>
  %b = "sw.broadcast"(%s) {axes = [0]} : (tensor<8xf32>) -> tensor<8x16xf32>
  %d = "sw.sub"(%x, %b) : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  %q = "sw.mul"(%d, %d) : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  %v = "sw.reduce"(%q) {axes = [1], kind = "add"} : (tensor<8x16xf32>) -> tensor<8xf32>
  return %v : tensor<8xf32>
}
